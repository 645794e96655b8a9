"""From a suite's `grid` to its points."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from fedmm.config.schema import flatten, nested
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest

LONGEST_NAME = 150


@dataclass(frozen=True)
class Value:
    label: str
    settings: dict[str, Any]  # what it lays over the base
    name: str | None = None  # of the part that it chooses, which is label enough unless two values share it


Axes = dict[str, list[Value]]


def read_axes(grid: Any, prefix: str = "") -> Axes:
    """An axis is a key with a list of values, or any word with settings under a label for each value."""
    if not isinstance(grid, Mapping) or not grid:
        raise UserError("A grid must give keys, each with a list of values, such as 'seed: [0, 1, 2]'.")
    axes: Axes = {}
    for word, values in grid.items():
        key = f"{prefix}{word}"
        if isinstance(values, list) and values:
            axes[key] = [value_of(key, value) for value in values]
        elif (
            isinstance(values, Mapping)
            and values
            and all(isinstance(each, Mapping) for each in values.values())
        ):
            axes[key] = [Value(str(label), dict(settings)) for label, settings in values.items()]
        elif isinstance(values, Mapping):
            axes |= read_axes(values, f"{key}.")
        else:
            raise UserError(f"grid.{key} must be a list of values, such as [{values or 'a, b'}].")
    return axes


def value_of(key: str, value: Any) -> Value:
    if not isinstance(value, Mapping):
        return Value("null" if value is None else str(value), nested(key, value))
    words = [str(each) if name == "name" else f"{name}={each}" for name, each in flatten(value)]
    return Value(" ".join(words) or "default", nested(key, dict(value)), value.get("name"))


def points(axes: Axes) -> Iterator[dict[str, Value]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def short_labels(grids: list[Axes]) -> dict[str, dict[str, str]]:
    """By axis and label: the name of a value's part, unless two values of the axis share it."""
    short = {}
    for key in dict.fromkeys(key for axes in grids for key in axes):
        names = {value.label: value.name for axes in grids for value in axes.get(key, ())}
        uses = Counter(name or label for label, name in names.items())
        short[key] = {
            label: str(name) if name and uses[name] == 1 else label for label, name in names.items()
        }
    return short


def folder_name(point: Mapping[str, Value]) -> str:
    """It depends on the point alone, so a grid that grows or shrinks finds its finished runs."""
    name = ",".join(f"{key}={value.label.replace(' ', '+')}" for key, value in sorted(point.items()))
    name = name or "base"
    safe = re.sub(r"[^\w=,.+-]", "_", name)
    return name if safe == name and len(name) <= LONGEST_NAME else f"{safe[:60]}-{digest(name)[:10]}"
