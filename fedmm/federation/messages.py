"""All that passes between the server and a client, and its form as bytes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

import torch
from pydantic import TypeAdapter
from safetensors.torch import load, save

from fedmm.evaluation.statistics import Request, Statistics
from fedmm.method import RoundContext, Tensors
from fedmm.utils.storage import from_json, to_json


@dataclass(frozen=True)
class Broadcast:
    """A model to train or to score."""

    tensors: Tensors
    context: RoundContext
    request: Request | None = None  # if to score


@dataclass(frozen=True)
class Update:
    """All that leaves a client when it has trained."""

    client: int
    rows: int
    tensors: Tensors  # its shared parameters, to be averaged
    shares: Mapping[str, float] = field(default_factory=dict)  # see Method.shares
    sums: Tensors = field(default_factory=dict)  # to be added up as they are
    losses: Mapping[str, float] = field(default_factory=dict)  # each term's mean over the rows seen
    diverged: bool = False  # something is not finite, so the update is left out

    def weighing(self, weight: float) -> tuple[Tensors, dict[str, float]]:
        return self.tensors, {name: weight * self.shares.get(name, 1) for name in self.tensors}


Message = TypeVar("Message", Broadcast, Update, Statistics)
# Of lists, since pydantic takes no config for a bare dataclass.
CHECKERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(list[kind], config={"arbitrary_types_allowed": True, "defer_build": True})  # type: ignore[valid-type]
    for kind in (Broadcast, Update, Statistics)
}


def to_bytes(message: Message) -> bytes:
    """A safetensors file, with what is not a tensor as JSON in one more. Nothing is pickled."""
    groups = {name: getattr(message, name) for name in ("tensors", "sums") if hasattr(message, name)}
    # The record keeps the tensors' order, which safetensors does not, and which sums are rounded in.
    names: dict[str, Any] = {group: dict.fromkeys(tensors) for group, tensors in groups.items()}
    record = to_json(asdict(replace(message, **names))).encode()
    stored = {
        f"{group}/{name}": value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for group, tensors in groups.items()
        for name, value in tensors.items()
    }
    return save(stored | {"record": torch.frombuffer(bytearray(record), dtype=torch.uint8)})


def from_bytes(kind: type[Message], content: bytes, device: torch.device | str = "cpu") -> Message:
    stored = load(content)
    record = from_json(stored.pop("record").numpy().tobytes().decode(), "A message")
    for key, value in stored.items():
        group, _, name = key.partition("/")
        record[group][name] = value.to(device)
    return CHECKERS[kind].validate_python([record])[0]
