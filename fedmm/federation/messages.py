"""All that passes between the server and a client, and its form as bytes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors.torch import load, save

from fedmm.evaluation.statistics import Request, Statistics
from fedmm.method import RoundContext, Shapes, Tensors
from fedmm.utils.storage import from_json, to_json


@dataclass(frozen=True)
class Broadcast:
    """A model to train or to score."""

    tensors: Tensors
    context: RoundContext
    request: Request | None = None  # if to score


@dataclass(frozen=True)
class Update:
    """All that leaves a client when it has trained. Updates add up: see `RoundSum`.

    Attributes:
        client: Its number.
        rows: How many it trained on.
        tensors: Its shared parameters, to be averaged.
        shares: For a parameter that only some rows trained, the share that did. It scales `weight`.
        sums: The method's other tensors, to be added up as they are, with zeros for any that it lacks.
        losses: Each term's mean over the rows seen.
        diverged: Whether something is not finite, so that the update is left out.
        weight: Of its parameters in the mean, as the client worked it out by the aggregator's rule.
    """

    client: int
    rows: int
    tensors: Tensors
    shares: Mapping[str, float] = field(default_factory=dict)
    sums: Tensors = field(default_factory=dict)
    losses: Mapping[str, float] = field(default_factory=dict)
    diverged: bool = False
    weight: float = 1


def with_zeros(sums: Tensors, shapes: Shapes) -> Tensors:
    """All that `shapes` names, so that every client's sums have the same form."""
    lacking = {name: shape for name, shape in shapes.items() if name not in sums}
    return sums | {name: torch.zeros(shape, dtype=torch.float64) for name, shape in lacking.items()}


ARRAY_FIELDS = ("outcomes", "keys", "weights")  # in statistics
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
    arrays: Tensors = {}
    record = to_json(
        asdict(replace(message, **names), dict_factory=partial(_without_arrays, arrays))
    ).encode()
    stored = {
        f"{group}/{name}": value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for group, tensors in groups.items()
        for name, value in tensors.items()
    }
    return save(stored | arrays | {"record": torch.frombuffer(bytearray(record), dtype=torch.uint8)})


def from_bytes(kind: type[Message], content: bytes, device: torch.device | str = "cpu") -> Message:
    stored = load(content)
    record = from_json(stored.pop("record").numpy().tobytes().decode(), "A message")
    if kind is Statistics:
        try:
            record = _with_arrays(stored, record)
        except RecursionError as error:
            raise ValueError("The record is nested too deeply.") from error
    for key, value in stored.items():
        group, _, name = key.partition("/")
        # Sums are in float64, which Apple's MPS does not take.
        record[group][name] = value if group == "sums" else value.to(device)
    return CHECKERS[kind].validate_python([record])[0]


def _without_arrays(arrays: Tensors, fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Arrays of counts are moved to `arrays`, and leave their names there behind."""
    record = dict(fields)
    for name, value in fields:
        if isinstance(value, np.ndarray):
            record[name] = f"arrays/{len(arrays)}"
            arrays[record[name]] = torch.from_numpy(np.ascontiguousarray(value))
    return record


def _with_arrays(arrays: Tensors, value: Any, name: str = "") -> Any:
    """Each is taken out of `arrays`, so that a small message cannot stand for a huge one."""
    if isinstance(value, dict):
        return {key: _with_arrays(arrays, each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_arrays(arrays, each) for each in value]
    return arrays.pop(value).numpy() if name in ARRAY_FIELDS and isinstance(value, str) else value
