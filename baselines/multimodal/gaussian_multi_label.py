"""`gaussian` for several labels a row: each label has a two-class discriminant from the total covariance."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.baselines.multimodal.discriminant import Moments
from fedmm.encoders.inputs import Batch
from fedmm.method import ClosedFormMethod, LocalWork, RoundContext, Shapes, Tensors
from fedmm.task import Task
from fedmm.utils.errors import UserError

STRENGTH = 4  # of the shrinkage, as imaginary rows for each dimension


class MultiLabelGaussian(ClosedFormMethod):
    follows_objective = True

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        if options.zero_shot:
            raise UserError("method.zero_shot needs one label a row. Leave it out.")
        self.inputs = encoders = [task.encoders.summaries(modality) for modality in task.modalities]
        self.heads = nn.ModuleDict(
            {each.modality: nn.Linear(each.width, len(task.class_names)) for each in encoders}
        )
        self.prior = nn.Parameter(torch.zeros(len(task.class_names)))  # each label's log-odds
        self.widths = {each.modality: each.width for each in encoders}
        self.uses_counts = options.priors == "counts" and task.objective.weights is None
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(self.prior.device.type, enabled=False):
            return self.prior + sum(
                self.heads[each.modality](normalize(batch[each].summary))
                * batch.present[each.modality][:, None]
                for each in self.inputs
            )

    @torch.no_grad()
    def client_update(self, work: LocalWork) -> Tensors:
        """Counts and sums have one more label at their end, which every row has."""
        sent: dict[str, Any] = defaultdict(int)
        for source in self.inputs:
            for features, owners, targets in work.variants(source):
                vectors, shares = (
                    normalize(features.summary.cpu().double()),
                    1 / owners.bincount()[owners, None].double(),
                )
                members = torch.cat([targets, targets.new_ones(len(targets), 1)], 1)[owners] * shares
                upper = torch.triu_indices(vectors.shape[1], vectors.shape[1])
                sent[f"{source.modality}/counts"] += members.sum(0)
                sent[f"{source.modality}/sums"] += members.T @ vectors
                sent[f"{source.modality}/products"] += ((shares * vectors).T @ vectors)[*upper]
        counts = torch.bincount(torch.tensor(work.labels, dtype=torch.long), minlength=len(self.prior))
        return {**sent, "rows": torch.cat([counts, torch.tensor([work.rows])])}

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        return {"rows": (len(self.prior) + 1,)} | {
            f"{modality}/{name}": shape
            for modality, width in self.widths.items()
            for name, shape in Moments.shapes(len(self.prior) + 1, width).items()
            if name != "spread"
        }

    def values_returned(self, received: int) -> int:
        labels, widths = len(self.prior) + 1, self.widths.values()
        return labels + sum(labels * (1 + width) + width * (width + 1) // 2 for width in widths)

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        sums = {name: value.cpu() for name, value in sums.items()}
        having, rows = sums["rows"][:-1], sums["rows"][-1]
        prior = ((having + 0.5) / (rows - having + 0.5)).log()
        is_open = (having > 0) & (having < rows)  # a label that no row has must not get even odds
        fitted = {"prior": prior if self.uses_counts else prior.where(~is_open, 0)}
        for modality in (each for each in self.heads if sums[f"{each}/counts"].any()):
            moments = (sums[f"{modality}/{name}"] for name in ("counts", "sums", "products"))
            fitted[f"heads.{modality}.weight"], fitted[f"heads.{modality}.bias"] = self._fit(*moments)
        return fitted

    def _fit(self, counts: Tensor, sums: Tensor, products: Tensor) -> tuple[Tensor, Tensor]:
        """A label that all of the modality's rows have, or none, gets no evidence from it."""
        rows, width, counts = counts[-1].item(), sums.shape[1], counts[:-1, None]
        upper, mean = sums.new_zeros(width, width), sums[-1] / rows
        upper[*torch.triu_indices(width, width)] = products
        covariance = (upper + upper.triu(1).T) / rows - mean.outer(mean)
        shrinkage = self.options.shrinkage or STRENGTH * width / (rows + STRENGTH * width)
        spread = covariance.trace().clamp(min=1e-9) / width
        shrunk = (1 - shrinkage) * covariance + shrinkage * spread * torch.eye(width)
        having, lacking = (
            sums[:-1] / counts.clamp(min=0.5),
            (sums[-1] - sums[:-1]) / (rows - counts).clamp(min=0.5),
        )
        weight = torch.linalg.solve(shrunk, (having - lacking).T).T * ((counts > 0.5) & (counts < rows - 0.5))
        return weight, -(weight * (having + lacking)).sum(1) / 2
