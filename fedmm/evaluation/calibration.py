"""Temperature scaling (Guo et al., ICML 2017), with a multiple of the logits for each pattern of gaps.

Clients sum their validation rows' losses at a grid of multiples, so the server fits it without a row.
A positive multiple changes no predicted label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedmm.data.objectives import Objective
from fedmm.data.rows import Modality, Row, are_usual

OCTAVES = np.linspace(-10, 8, 37)  # the multiples that are tried are 2 to these powers
PRIOR_OCTAVES = 1.5  # the deviation of the belief that a model is right as it is; few rows move it little
PATTERNS = ("complete", "masked_image", "masked_text", "filled_image", "filled_text", "masked_most")
Scales = Mapping[str, float]  # by pattern


def pattern_of(row: Row, modalities: Sequence[Modality]) -> str:
    """What a method is shown of a row whose gap has been filled or masked."""
    gaps = row.gaps(modalities)
    if not gaps:
        return "complete"
    if not are_usual(modalities):  # too many patterns for each to have its own
        return "masked_most" if 2 * len(gaps) > len(modalities) else "complete"
    return f"filled_{gaps[0]}" if gaps[0] in row.imputed else f"masked_{gaps[0]}"


def scaled(logits: Tensor, rows: Sequence[Row], modalities: Sequence[Modality], scales: Scales) -> Tensor:
    """A pattern that no validation row had is taken as complete."""
    if not scales:
        return logits
    usual = scales.get("complete", 1)
    return (
        logits * logits.new_tensor([scales.get(pattern_of(row, modalities), usual) for row in rows])[:, None]
    )


def losses_at_each_scale(logits: Tensor, rows: Sequence[Row], objective: Objective) -> Tensor:
    """`[rows, OCTAVES]`, with no class weights, since probabilities are to match frequencies."""
    plain, targets = replace(objective, weights=None), objective.targets(rows)
    return torch.stack([plain.errors(logits * 2**octave, targets) for octave in OCTAVES.tolist()], 1)


@dataclass
class Losses:
    """Of the validation rows of one pattern."""

    sums: list[float] = field(default_factory=lambda: [0.0] * len(OCTAVES))
    weight: float = 0
    rows: int = 0  # different ones

    def __iadd__(self, other: "Losses") -> Self:
        self.sums = [own + more for own, more in zip(self.sums, other.sums, strict=True)]
        self.weight += other.weight
        self.rows += other.rows
        return self

    def best_scale(self) -> float:
        from scipy.interpolate import CubicSpline

        octaves = np.linspace(OCTAVES[0], OCTAVES[-1], 1801)
        loss = CubicSpline(OCTAVES, self.sums)(octaves) * self.rows / self.weight
        return round(float(2 ** octaves[(loss + (octaves / PRIOR_OCTAVES) ** 2 / 2).argmin()]), 6)
