"""A request as it travels: which run and which work it is for, and then the broadcast."""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import BaseModel
from safetensors import SafetensorError

from fedmm.federation.messages import Broadcast, Message, from_bytes, to_bytes
from fedmm.utils.errors import Damaged
from fedmm.utils.storage import from_json, to_json

Work = Literal["keys", "fit", "evaluate", "finish"]
DONE = b"done"


class Heading(BaseModel):
    build: str = "0.1.0"  # of the coordinator's fedmm; that version did not say
    run: str
    work: Work
    trained: list[int] = []  # the sites whose updates the run has had
    public_keys: list[str] = []  # under masks, every site's
    scales: dict[str, tuple[float, int]] = {}  # to finish with: each pattern's multiple, and its rows


@dataclass(frozen=True)
class Envelope:
    heading: Heading
    broadcast: Broadcast

    def to_bytes(self) -> bytes:
        return to_json(self.heading.model_dump()).encode() + to_bytes(self.broadcast)

    @classmethod
    def from_bytes(cls, content: bytes, device: torch.device) -> "Envelope":
        line, _, rest = content.partition(b"\n")
        try:
            return cls(Heading.model_validate(from_json(line, "A request")), opened(Broadcast, rest, device))
        except ValueError as error:
            raise Damaged("A request is damaged.") from error


def opened(kind: type[Message], content: bytes, device: torch.device) -> Message:
    """Whatever another party has sent, the error is ours."""
    try:
        return from_bytes(kind, content, device)
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise Damaged("A message is damaged.") from error
