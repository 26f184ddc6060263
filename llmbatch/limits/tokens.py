"""Estimates a call's tokens from its size, and corrects the estimate from reported usage."""

from llmbatch.limits.leases import Amounts, Demand, Feedback

SYNTAX_BYTES = 64  # of a request body, these are JSON and not prompt
MEMORY = 0.98  # the weight that past replies keep at each new one


class TokenEstimate:
    def __init__(self) -> None:
        # Fading sums. The starting values are a guess that the first reply outweighs.
        self._bytes, self._input, self._cached = 4.0, 1.0, 0.0
        self._replies, self._output = 0.001, 0.256

    def cost(self, demand: Demand) -> Amounts:
        """What a call counts for in each unit. Unit.TOKENS takes the whole output cap to be charged."""
        size, cap = demand
        tokens_a_byte = _text_bytes(size) / self._bytes
        prompt = self._input * tokens_a_byte
        output = self._output / self._replies
        if cap is None:
            cap = round(output)
        return 1, prompt + cap, prompt - self._cached * tokens_a_byte, cap if cap < output else output

    def learn(self, demand: Demand, feedback: Feedback) -> None:
        if feedback.input_tokens:
            self._bytes = self._bytes * MEMORY + _text_bytes(demand.prompt_bytes)
            self._input = self._input * MEMORY + feedback.input_tokens
            self._cached = self._cached * MEMORY + min(feedback.cached_tokens, feedback.input_tokens)
        if feedback.output_tokens:
            self._replies = self._replies * MEMORY + 1
            self._output = self._output * MEMORY + feedback.output_tokens


def _text_bytes(body_bytes: int) -> float:
    return body_bytes - SYNTAX_BYTES if body_bytes > 2 * SYNTAX_BYTES else body_bytes / 2 + 1
