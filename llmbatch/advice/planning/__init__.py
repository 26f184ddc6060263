"""What a job would cost and how long it would take, found without sending anything."""

from llmbatch.advice.planning.plan import Plan, plan

__all__ = ["Plan", "plan"]
