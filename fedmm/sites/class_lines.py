"""Sums that have a line for each class, carried over to a plan with further classes or another order."""

from collections.abc import Sequence

from fedmm.method import BaseMethod, Tensors


def can_carry_over(method: BaseMethod, then: Sequence[str], now: Sequence[str]) -> bool:
    return list(then) == list(now) or (bool(method.sums_by_class) and set(then) <= set(now))


def carried_over(sums: Tensors, method: BaseMethod, then: Sequence[str], now: Sequence[str]) -> Tensors:
    """A new class gets zeros, since a site's labels are all in its plan. Any further lines stay last."""
    if list(then) == list(now):
        return sums
    place_of = {name: place for place, name in enumerate(now)}
    places, moved = [place_of[name] for name in then], dict(sums)
    for name, value in sums.items():
        if name.endswith(method.sums_by_class) and value.ndim and len(value) >= len(then):
            lines = value.new_zeros(len(value) + len(now) - len(then), *value.shape[1:])
            lines[places], lines[len(now) :] = value[: len(then)], value[len(then) :]
            moved[name] = lines
    return moved
