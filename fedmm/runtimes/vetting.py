"""What arrives from another party is checked before anything is computed from it."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from math import isfinite
from typing import Any

import numpy as np
import torch

from fedmm.data.rows import MODALITIES, Modality
from fedmm.evaluation.calibration import OCTAVES, PATTERNS
from fedmm.evaluation.metrics import measure, outcomes_of, right_and_all
from fedmm.evaluation.scenarios import titles_of_cases
from fedmm.evaluation.statistics import BINS, MOST_PAIRED, Counts, Statistics
from fedmm.evaluation.tally import WIDTH, Tally
from fedmm.federation.messages import Update
from fedmm.federation.round_sum import MASKED
from fedmm.method import NOISE_VARIANCE, BaseMethod, RoundContext, Shapes, Tensors
from fedmm.method.tensors import count_values

MOST_ROWS, MOST_LOSSES = 10**9, 32
RECORD_BYTES, STATISTICS_BYTES = 2**20, 2**26


def most_bytes(method: BaseMethod, broadcast: Tensors) -> int:
    """Of an update, even in float64. A masked one has a place for every parameter, sent or not."""
    values = count_values(broadcast)
    return 8 * (values + method.values_returned(values)) + RECORD_BYTES


def shapes_of(tensors: Tensors) -> Shapes:
    return {name: tuple(value.shape) for name, value in tensors.items()}


def flaw_of_masked(update: Update, site: int, length: int) -> str | None:
    """Only its form can be checked. The total checks the rest."""
    is_bare = update.client == site and not (update.tensors or update.losses or update.diverged)
    if is_bare and shapes_of(update.sums) == {MASKED: (length,)} and update.sums[MASKED].dtype == torch.int64:
        return None
    return "is not a masked message of this plan"


def flaw_of_update(
    update: Update, method: BaseMethod, broadcast: Tensors, context: RoundContext, is_noised: bool
) -> str | None:
    """It completes "The update ...", and quotes nothing of it. `context` names the client that was asked."""
    sums = method.sum_shapes(broadcast, context) | ({NOISE_VARIANCE: ()} if is_noised else {})
    if update.client != context.client or not 0 < update.rows <= MOST_ROWS:
        return "has another client's number, or an impossible number of rows"
    if update.diverged:
        return (
            "has diverged, and yet holds values" if update.tensors or update.sums or update.losses else None
        )
    if not (
        shapes_of(update.tensors).items() <= shapes_of(broadcast).items()
        and shapes_of(update.sums).items() <= sums.items()
    ):
        return "has a tensor of another name or shape than the method's"
    prefixes = {name.rpartition("/")[0] for name in update.sums} | {""}
    if any(name.rpartition("/")[0] in prefixes and name not in update.sums for name in sums):
        return "lacks a tensor"
    tensors = [*update.tensors.values(), *update.sums.values()]
    if any(each.is_complex() or not each.isfinite().all() for each in tensors) or not all(
        map(isfinite, update.losses.values())
    ):
        return "has a value that is not finite"
    if len(update.losses) > MOST_LOSSES or not all(
        name.isidentifier() and len(name) < 40 for name in update.losses
    ):
        return "has losses of odd names"
    return None if all(0 <= share <= 1 for share in update.shares.values()) else "has a share outside 0 to 1"


def flaw_of_statistics(
    statistics: Statistics, site: str, number: int, classes: int, inputs: Sequence[Modality] = MODALITIES
) -> str | None:
    names: dict[str, Container[str]] = {
        "case": titles_of_cases(inputs),
        "validation": titles_of_cases(inputs),
        "site": [site],
        "client": [str(number)],
    }
    kinds: list[tuple[str, Iterable[str]]] = [*statistics.groups.items(), *statistics.details.items()]
    if not all(name in names.get(kind, ()) for kind, own in kinds for name in own):
        return "has a group that is not the site's"
    groups = [counts for own in statistics.groups.values() for counts in own.values()]
    details = [each for own in statistics.details.values() for each in own.values()]
    if any(each.mistakes or each.folds for each in details) or any(each.answered for each in groups):
        return "tells of single rows"
    tallies = [*(counts.ranks for counts in groups), *(each.swaps for each in details)]
    if not (all(map(_is_in_order, tallies)) and all(_has_outcomes(counts, classes) for counts in groups)):
        return "has counts of another form"
    if not all(isfinite(each) and each >= 0 for each in _numbers(asdict(statistics))):
        return "has a count that is negative or not finite"
    labels = [label for counts in groups for cell in counts.cells() for label in cell[:2]]
    labels += [counts.ranks.cells().keys.max(initial=0) // (2 * WIDTH) for counts in groups]
    for swaps in (each.swaps.cells() for each in details):
        labels += [swaps.lines.max(initial=0), swaps.columns.max(initial=0)]
    if max(labels, default=0) >= classes or any(place >= BINS for each in groups for place in each.bins):
        return "has a class or a bin that does not exist"
    if any(counts.confusion and not right_and_all(counts)[1] for counts in groups):
        return "has counts that do not fit together"
    if not all(
        key in PATTERNS and len(own.sums) == len(OCTAVES) and own.weight
        for key, own in statistics.losses.items()
    ):
        return "has losses of another form"
    try:
        is_whole = (
            all(map(isfinite, _numbers(measure(groups))))
            and _swaps_are_of_held_labels(statistics)
            and statistics.sizes.keys() == statistics.groups.get("client", {}).keys()
        )
    except (ArithmeticError, LookupError, ValueError):
        is_whole = False
    return None if is_whole else "has counts that do not fit together"


def _is_in_order(tally: Tally) -> bool:
    return all(
        (cells.keys.dtype, cells.weights.dtype) == (np.int64, np.float64)
        and cells.keys.shape == cells.weights.shape == (cells.keys.size,)
        and (cells.keys[1:] > cells.keys[:-1]).all()
        and cells.weights.all()
        for cells in tally.parts
    )


def _has_outcomes(counts: Counts, classes: int) -> bool:
    """For every class, or else a confusion that gives them."""
    if counts.outcomes is None:
        return not (counts.is_multi_label and counts.confusion)
    if not counts.is_multi_label and classes <= MOST_PAIRED:
        return False
    return counts.outcomes.shape == (classes, 3) and counts.outcomes.dtype == np.float64


def _swaps_are_of_held_labels(statistics: Statistics) -> bool:
    return all(
        outcomes_of(statistics.groups[kind][name])[details.swaps.cells().lines, 2].all()
        for kind, own in statistics.details.items()
        for name, details in own.items()
    )


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, dict | list | tuple):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _numbers(each)
    elif isinstance(value, np.ndarray):  # its extremes stand for it, and are NaN if any entry is
        yield from (value.min(initial=0), value.max(initial=0))
    elif isinstance(value, int | float):
        yield value


def sendable(update: Update) -> Update:
    """One that has diverged only says so."""
    return replace(update, tensors={}, sums={}) if update.diverged else update
