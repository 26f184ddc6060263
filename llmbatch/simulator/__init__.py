"""A simulated provider: a real loopback HTTP server with limits, latency, faults and a bill."""

from llmbatch.simulator.answers import answer, structured, vector
from llmbatch.simulator.behaviour import Behaviour
from llmbatch.simulator.exchange import Reply, Request, error_reply
from llmbatch.simulator.ledger import Stats
from llmbatch.simulator.process import spawn
from llmbatch.simulator.server import Simulator

__all__ = [
    "Behaviour",
    "Reply",
    "Request",
    "Simulator",
    "Stats",
    "answer",
    "error_reply",
    "spawn",
    "structured",
    "vector",
]
