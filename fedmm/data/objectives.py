"""All that differs between a task with one label a row and a task with several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from fedmm.data.rows import Row
from fedmm.utils.vectorising import is_vectorised

PADDING = -100  # the label of a row that only fills a batch up, which cross_entropy leaves out
THRESHOLD = 0.5
ObjectiveName = Literal["single_label", "binary", "multi_label"]


@dataclass(frozen=True)
class Objective:
    """One label a row, by a softmax. With two classes it is binary, and the second is the positive one."""

    classes: int = 0
    weights: Tensor | None = field(default=None, compare=False)  # of each class's rows in the loss

    is_multi_label: ClassVar[bool] = False

    @property
    def name(self) -> ObjectiveName:
        return "binary" if self.classes == 2 else "single_label"

    def targets(self, rows: Sequence[Row]) -> Tensor:
        return torch.tensor([row.label for row in rows])

    def membership(self, targets: Tensor) -> Tensor:
        """`[B, classes]`: 1 where the row has the label."""
        return (targets[:, None] == torch.arange(self.classes, device=targets.device)).float()

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss; 0 for padding."""
        if not is_vectorised(logits):
            return cross_entropy(logits, targets, self.weights, reduction="none")
        # Under vmap, torch's own is written in Python, and imports sympy.
        labels = targets.where(is_real(targets), 0)
        each = -logits.float().log_softmax(-1).gather(-1, labels[:, None])[:, 0]
        return (each if self.weights is None else each * self.weights[labels]).where(is_real(targets), 0)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.weights is None and not self.is_multi_label and not is_vectorised(logits):
            return cross_entropy(logits, targets)
        return self.errors(logits, targets).sum() / is_real(targets).sum()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def choose(self, chances: Tensor, thresholds: Tensor | None = None) -> Tensor:
        """Each row's labels, as `targets` has them. Only several labels a row have `thresholds`."""
        return chances.argmax(-1)

    def confidence(self, chances: Tensor, chosen: Tensor) -> Tensor:
        """The probability that each row's `chosen` labels are right."""
        return chances.gather(-1, chosen[:, None])[:, 0]

    def balanced(self, rows: Sequence[Row], device: torch.device) -> Self:
        """With weights under which every class of these rows counts alike."""
        counts = Counter(label for row in rows for label in row.all_labels)
        held = torch.tensor([float(counts[label]) for label in range(self.classes)], device=device)
        return replace(self, weights=self._balance(held, len(rows)).where(held > 0, 1))

    def _balance(self, counts: Tensor, rows: int) -> Tensor:
        return rows / counts.count_nonzero() / counts


class MultiLabel(Objective):
    """Any number of labels a row, each by its own sigmoid. Weights are those of a label's positive rows."""

    is_multi_label = True

    @property
    def name(self) -> ObjectiveName:
        return "multi_label"

    def targets(self, rows: Sequence[Row]) -> Tensor:
        """`[B, classes]`. A row whose labels are hidden has its negative `label` throughout."""
        targets = torch.tensor([float(min(row.label, 0)) for row in rows])[:, None].repeat(1, self.classes)
        held = [
            (place, label) for place, row in enumerate(rows) if row.label >= 0 for label in row.all_labels
        ]
        targets[torch.tensor(held, dtype=torch.long).view(-1, 2).unbind(1)] = 1
        return targets

    def membership(self, targets: Tensor) -> Tensor:
        return targets.clamp(min=0)

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        each = binary_cross_entropy_with_logits(
            logits.float(), self.membership(targets), pos_weight=self.weights, reduction="none"
        )
        return each.sum(-1) * is_real(targets)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def choose(self, chances: Tensor, thresholds: Tensor | None = None) -> Tensor:
        return chances > (THRESHOLD if thresholds is None else thresholds)

    def confidence(self, chances: Tensor, chosen: Tensor) -> Tensor:
        return chances.where(chosen, 1 - chances).prod(-1)

    def _balance(self, counts: Tensor, rows: int) -> Tensor:
        return (rows - counts).clamp(min=1) / counts


def is_real(targets: Tensor) -> Tensor:
    return (targets if targets.ndim == 1 else targets[:, 0]) != PADDING


def objective_for(classes: int, is_multi_label: bool) -> Objective:
    return (MultiLabel if is_multi_label else Objective)(classes)


def stratified(rows: Sequence[Row], by: Sequence[Row]) -> list[Row]:
    """A row with several labels is split, partitioned and sampled by the one that is rarest in `by`."""
    counts = Counter(label for row in by for label in row.labels or ())
    return [
        replace(row, label=min(row.labels, key=lambda label: (counts[label], label))) if row.labels else row
        for row in rows
    ]
