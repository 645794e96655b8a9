"""From logits to probabilities and labels, in one way for scoring and for prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.data.objectives import Objective
from fedmm.data.rows import Row
from fedmm.method import BaseMethod
from fedmm.utils.errors import UserError


class Decisions(NamedTuple):
    """On the CPU, with an entry for each row."""

    chances: Tensor  # of every class
    said: Tensor  # its label; or, with several labels a row, a yes or no for each
    confidence: Tensor  # that this is right

    def labels(self) -> list[tuple[int, ...]]:
        if self.said.ndim == 1:
            return [(label,) for label in self.said.tolist()]
        return [tuple(own.nonzero()[:, 0].tolist()) for own in self.said]


def decide(
    method: BaseMethod, objective: Objective, rows: Sequence[Row], logits: Tensor, calibrated: Tensor
) -> Decisions:
    """`method` must still hold the model that gave the `logits`."""
    chances = objective.probabilities(calibrated).cpu()
    thresholds = _thresholds(method, rows, logits.shape[1]) if objective.is_multi_label else None
    # A model sets its thresholds for its own probabilities, and calibration is to change no label.
    judged = chances if thresholds is None else objective.probabilities(logits).cpu()
    said = objective.choose(judged, thresholds)
    return Decisions(chances, said, objective.confidence(chances, said))


def _thresholds(method: BaseMethod, rows: Sequence[Row], classes: int) -> Tensor | None:
    with torch.no_grad():
        thresholds = method.thresholds()
    if thresholds is None:
        return None
    thresholds = thresholds.detach().cpu()
    shapes = (classes,), (1 + len(method.modalities), classes)
    if thresholds.shape not in shapes or not ((thresholds >= 0) & (thresholds <= 1)).all():
        raise UserError(
            f"The method gives thresholds of shape {list(thresholds.shape)}. "
            f"Give one from 0 to 1 for each of {classes} classes."
        )
    return thresholds if thresholds.ndim == 1 else thresholds[[_line_of(row, method) for row in rows]]


def _line_of(row: Row, method: BaseMethod) -> int:
    shown = [line for line, name in enumerate(method.modalities, 1) if row.is_available(name)]
    return shown[0] if len(shown) == 1 else 0
