"""Overrides that change a suite's grid: `grid.key=[...]` sets or adds an axis, and `key=value` pins one."""

from collections import defaultdict
from typing import Any

from fedmm.suites.grid import Axes, Value, value_of


def take_pins(changes: dict[str, Any], grids: list[Axes]) -> Axes:
    """Take out of `changes` what chooses a value of an axis. Options under one, such as data.root, stay."""
    pins: Axes = {}
    for key in dict.fromkeys(key for axes in grids for key in axes):
        *parents, last = key.split(".")
        section: Any = changes
        for parent in parents:
            section = section.get(parent) if isinstance(section, dict) else None
        if not isinstance(section, dict) or last not in section:
            continue
        if not isinstance(section[last], dict):
            pins[key] = [value_of(key, section.pop(last))]
        elif "name" in section[last]:
            pins[key] = [value_of(key, section[last].pop("name"))]
    return pins


def narrowed(grids: list[Axes], wanted: Axes) -> list[Axes]:
    """A value that the suite already has keeps its settings, and stays in the grids that have it."""
    for key, values in wanted.items():
        written = [axes.get(key, []) for axes in grids]
        if not any(written):
            grids = [axes | {key: values} for axes in grids]
            continue
        likes = [_by_word(own) for own in written]
        new = {value.label for value in values if not any(value.label in own for own in likes)}
        grids = [
            axes
            | {
                key: [
                    each for value in values for each in ([value] if value.label in new else own[value.label])
                ]
            }
            if axes.get(key)
            else axes
            for axes, own in zip(grids, likes, strict=True)
        ]
    return grids


def _by_word(written: list[Value]) -> dict[str | None, list[Value]]:
    """The values that a label or a name stands for."""
    values = defaultdict(list)
    for each in written:
        for word in {each.label, each.name}:
            values[word].append(each)
    return values
