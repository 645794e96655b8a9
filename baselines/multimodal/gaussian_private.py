"""`gaussian` under row privacy. Second moments would drown in the noise, so it fits the classes' means alone.

A client sends each class's weighted sum and count. A row's weight clips all that it adds to length 1.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.baselines.multimodal.gaussian_multi_label import MultiLabelGaussian
from fedmm.data.rows import Modality
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.method import NOISE_VARIANCE, LocalWork, RoundContext, Shapes, Tensors
from fedmm.task import Task
from fedmm.utils.errors import UserError

COUNT = 0.1  # the coordinate that counts a row, beside its feature of length 1
LEAST_APART = 0.05  # the least squared distance that a class's mean is taken to have from the centre
SHARPNESS = 50  # one over the share of the features' variance that lies along a line between classes


class PrivateGaussian(MultiLabelGaussian):
    """It has the same linear heads, for one label a row or several."""

    follows_objective = True
    bounds_rows = True

    def __init__(self, options: Any, task: Task) -> None:
        if options.zero_shot or options.shrinkage:
            raise UserError("method.zero_shot and method.shrinkage do not suit privacy. Leave them out.")
        super().__init__(options, task)
        self.is_multi_label = task.objective.is_multi_label

    def encoders_of(self, modality: Modality, task: Task) -> list[FrozenEncoder[Any]]:
        """Every further value gets its own noise, so only the first model is read."""
        return [task.encoders.summaries(modality)]

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        """After the classes come the rows with no label, and then all rows, which are only counted."""
        classes, shapes = len(self.prior), Shapes()
        for modality, width in self.widths.items():
            shapes |= {f"{modality}/sums": (classes + 1, width), f"{modality}/counts": (classes + 2,)}
        return shapes

    def values_returned(self, received: int) -> int:
        return 1 + sum((len(self.prior) + 1) * (width + 1) + 1 for width in self.widths.values())

    @torch.no_grad()
    def client_update(self, work: LocalWork) -> Tensors:
        sent = {
            name: torch.zeros(shape).double() for name, shape in self.sum_shapes({}, work.context).items()
        }
        for batch in work.batches():
            members = batch.objective.membership(batch.labels).cpu().double()
            members = torch.cat([members, 1 - members.amax(1, keepdim=True)], 1)
            shown = torch.stack([batch.present_on_host[each.modality] for each in self.inputs]).double()
            for each, weights in zip(self.inputs, row_weights(members.sum(1), shown), strict=True):
                features = normalize(batch[each].summary.cpu().double().nan_to_num(0, 0, 0))
                weighted = members * weights[:, None]
                sent[f"{each.modality}/sums"] += weighted.T @ features
                sent[f"{each.modality}/counts"] += COUNT * torch.cat([weighted.sum(0), weights.sum()[None]])
        return sent

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        sums = {name: value.cpu() for name, value in sums.items()}
        variance, fitted = sums[NOISE_VARIANCE].item(), {}
        counts = {each: steadied(sums[f"{each}/counts"] / COUNT, variance / COUNT**2) for each in self.heads}
        pooled = torch.stack(list(counts.values())).sum(0)
        shares = (pooled[:-2] / pooled[-1]).clamp(max=0.99)
        prior = shares.logit() if self.is_multi_label else shares.log()
        for modality, own in counts.items():
            head = self._fit_means(own, sums[f"{modality}/sums"], variance)
            fitted[f"heads.{modality}.weight"], fitted[f"heads.{modality}.bias"] = head
        return fitted | {"prior": prior * self.uses_counts}

    def _fit_means(self, counts: Tensor, sums: Tensor, variance: float) -> tuple[Tensor, Tensor]:
        centre, rows, width = sums.sum(0) / counts[:-1].sum(), counts[:-2, None], sums.shape[1]
        length = centre.square().sum() - variance * width * len(sums) / counts[:-1].sum() ** 2
        along = normalize(centre, dim=0)  # there, a class differs from the rest mostly by its count's noise
        offsets = sums[:-1] - (sums[:-1] @ along)[:, None] * along
        # Each mean is shrunk to the centre by as much as it is noise, given how far the classes lie apart.
        excess = offsets.square().sum() - variance * offsets.numel()
        apart = (excess / rows.square().sum()).clamp(min=LEAST_APART)
        offsets *= apart / (apart * rows + variance * width / rows)
        weight, middle = SHARPNESS / (1 - length.clamp(0, 0.6)) * offsets, offsets / 2
        if self.is_multi_label:  # against the rows without the label, whose mean lies the other way
            share = (rows / counts[-1]).clamp(max=0.9)
            weight, middle = weight / (1 - share), middle * (1 - 2 * share) / (1 - share)
        return weight, -(weight * (centre + middle)).sum(1)


def steadied(counts: Tensor, variance: float) -> Tensor:
    """The classes' counts, drawn together by as much as their spread is noise. None is under one row."""
    classes = counts[:-2]
    kept = (1 - variance / classes.var().clamp(min=1e-12)).clamp(min=0)
    return torch.cat([classes.mean() + kept * (classes - classes.mean()), counts[-2:]]).clamp(min=1)


def row_weights(labels: Tensor, shown: Tensor) -> Tensor:
    """`[modalities, rows]`, given each row's number of labels and the modalities that it shows."""
    squared_length = shown.sum(0) * (labels * (1 + COUNT**2) + COUNT**2)
    return shown / squared_length.clamp(min=1).sqrt()
