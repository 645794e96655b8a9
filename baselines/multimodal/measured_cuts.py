"""A cut for each of several labels, for a model that is trained by steps.

The logits move too much from round to round for an earlier model to tell where to cut. So after the last
round its clients run the finished model on their training rows, and send a few sums for each label.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import torch
from torch import Tensor

from fedmm.baselines.multimodal.cuts import LEAST_VARIANCE, Sides, cuts_at_one_half, fitted_cuts
from fedmm.encoders.inputs import Batch
from fedmm.method import LocalWork, Method, RoundContext, Shapes, Tensors
from fedmm.task import Task

SUMS = ("rows", "logits", "squares", "labelled_rows", "labelled_logits")
# A model tells its own training rows apart better than new ones, and most of all for a label with few.
USUAL_SEPARATION = 2  # which is an AUROC of 0.84
ROWS_TO_BELIEVE = 30  # on a label's rarer side, for what was measured to count as much as the usual


class MeasuredCuts(Method):
    """To be listed before the method that it adds the cuts to."""

    has_closing_exchange = True

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        self.cuts = cuts_at_one_half(len(self.modalities), len(task.class_names))

    def thresholds(self) -> Tensor:
        return self.cuts

    def client_update(self, work: LocalWork) -> Tensors:
        if work.context.exchange:
            return self._summed_logits(work)
        return {name: value for name, value in super().client_update(work).items() if name != "cuts"}

    @torch.no_grad()
    def _summed_logits(self, work: LocalWork) -> Tensors:
        sums = torch.zeros(len(SUMS), *self.cuts.shape).double()
        for batch in work.batches():
            for line, (shown, rows) in enumerate(self._showings(batch)):
                logits, has = self(shown).cpu().double()[rows], batch.labels.cpu().double()[rows]
                terms = [torch.ones_like(logits), logits, logits.square(), has, has * logits]
                sums[:, line] += torch.stack(terms).sum(1)
        return dict(zip(SUMS, sums, strict=True))

    def _showings(self, batch: Batch) -> Iterator[tuple[Batch, Tensor]]:
        """For each line of the cuts, the batch as such rows are, and which of its rows can be shown so."""
        present = {name: batch.present_on_host[name] for name in self.modalities}
        yield batch, torch.stack([*present.values()]).sum(0) > 1
        for name, rows in present.items():
            alone = {each: own & (each == name) for each, own in batch.present_on_host.items()}
            yield Batch.from_host(batch.inputs, batch.labels, alone, batch.objective), rows

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        if context.exchange:
            return dict.fromkeys(SUMS, tuple(self.cuts.shape))
        return super().sum_shapes(model, context)

    def values_returned(self, received: int) -> int:
        return super().values_returned(received) + len(SUMS) * prod(self.cuts.shape)

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        if not context.exchange:
            return super().server_update(model, sums, context)
        lines = zip(*(sums[name].cpu() for name in SUMS), strict=True)
        return {"cuts": torch.stack([_cuts_from(*line) for line in lines])}


def _cuts_from(
    rows: Tensor, logits: Tensor, squares: Tensor, labelled_rows: Tensor, labelled_logits: Tensor
) -> Tensor:
    """The logits' mean and variance hold for new rows too. How much of that the label explains does not."""
    rows = rows.clamp(min=1)
    shares, mean = labelled_rows / rows, logits / rows
    variance, balance = (squares / rows - mean.square()).clamp(min=0), shares * (1 - shares)
    gap = (labelled_logits / rows - shares * mean) / balance.clamp(min=1e-12)
    measured = gap.clamp(min=0).square() / (variance - balance * gap.square()).clamp(min=LEAST_VARIANCE)

    rarer_side = labelled_rows.minimum(rows - labelled_rows).clamp(min=0)
    belief = rarer_side / (rarer_side + ROWS_TO_BELIEVE)
    separation = measured**belief * USUAL_SEPARATION ** (1 - belief)
    within = variance / (1 + balance * separation)
    gap = (separation * within).sqrt()
    return fitted_cuts(0, shares, Sides(mean - shares * gap, mean + (1 - shares) * gap, within))
