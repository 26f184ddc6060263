"""Wire formats: how each API wants a request, and how it gives an answer."""

from llmbatch.providers.wires.base import Completion, Conversation, Status, Usage, Wire
from llmbatch.providers.wires.chat import Chat
from llmbatch.providers.wires.embeddings import Embeddings
from llmbatch.providers.wires.messages import Messages
from llmbatch.providers.wires.responses import Responses

EMBEDDINGS = Embeddings()
WIRES: dict[str, Wire] = {wire.name: wire for wire in (Chat(), EMBEDDINGS, Responses(), Messages())}

__all__ = ["EMBEDDINGS", "WIRES", "Completion", "Conversation", "Status", "Usage", "Wire"]
