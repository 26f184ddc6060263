"""From a server's reply, online or in a batch file, to an answer or a classified failure."""

from llmbatch import jsonio
from llmbatch.providers.failures import MESSAGE_LENGTH, Code, Failure, classify
from llmbatch.providers.ratelimits import HeaderLookup
from llmbatch.providers.wires import Completion, Wire
from llmbatch.secrets import Redactor

__all__ = ["Completion", "interpret", "redacted"]


def interpret(
    wire: Wire, status: int, header: HeaderLookup, content: bytes, redactor: Redactor
) -> Completion | Failure:
    content = redactor.reply(content)
    if 200 <= status < 300:
        try:
            reply = jsonio.loads(content)
            if not reply.get("error"):
                completion = wire.read(reply)
                completion.reply = reply
                completion.size = len(content)
                return completion
        except (ValueError, LookupError, TypeError, AttributeError):
            pass  # not shaped like an answer, so classified like any other failure
    return redacted(classify(status, header, content), redactor)


def redacted(failure: Failure, redactor: Redactor) -> Failure:
    def safe(text: str) -> str:
        return redactor.message(text)[:MESSAGE_LENGTH].encode(errors="replace").decode()

    failure.message = safe(failure.message)
    if not isinstance(failure.code, Code):  # it is the server's own
        failure.code = safe(failure.code)
    return failure
