"""`gaussian` for several labels a row: each label has a two-class discriminant from the total covariance.

It takes one reply. With one encoder and no stand-ins, its shrinkage is `STRENGTH` and it is not calibrated.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fedmm.baselines.multimodal import familiarity
from fedmm.baselines.multimodal.cuts import Sides, cuts_at_one_half, fitted_cuts
from fedmm.baselines.multimodal.discriminant import Moments
from fedmm.baselines.multimodal.multi_label_mixing import LabelHead, LabelMoments, fit_mix
from fedmm.baselines.multimodal.stand_ins import StandIns
from fedmm.data.rows import Modality
from fedmm.method import ByInput, ClosedFormMethod, FeatureModel, LocalWork, RoundContext, Shapes, Tensors
from fedmm.method.joined import features_for, inputs_of
from fedmm.method.tensors import under
from fedmm.task import Task
from fedmm.utils.errors import UserError

STRENGTH = 4  # of the shrinkage, as imaginary rows for each dimension


class MultiLabelGaussian(FeatureModel, ClosedFormMethod):
    follows_objective = True
    sums_by_class: ClassVar[tuple[str, ...]] = ("rows", "/counts", "/sums")

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        if options.zero_shot:
            raise UserError("method.zero_shot needs one label a row. Leave it out.")
        self.features = features_for(task)
        self.inputs = inputs_of(self.features)
        self.stand_ins = StandIns(task, self.features)
        self.stands_in_for = self.stand_ins.modalities
        self.widths = {modality: own.width for modality, own in self.features.items()}
        self.heads = nn.ModuleDict(
            {modality: nn.Linear(width, len(task.class_names)) for modality, width in self.widths.items()}
        )
        self.prior = nn.Parameter(torch.zeros(len(task.class_names)))  # each label's log-odds
        self.uses_counts = options.priors == "counts" and task.objective.weights is None
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.add_familiarity()
        # Equal priors and class weights are ways to move the cut, which a fitted one would undo.
        self.has_cuts = task.objective.is_multi_label and options.cuts == "fitted" and self.uses_counts
        if self.has_cuts:
            self.cuts = cuts_at_one_half(len(self.features), len(task.class_names))

    def thresholds(self) -> Tensor | None:
        return self.cuts if self.has_cuts else None

    def terms(self, features: ByInput, weights: Tensor) -> list[Tensor]:
        heads = enumerate(self.heads.items())
        evidence = [weights[:, place, None] * head(features[key]) for place, (key, head) in heads]
        return [self.prior.expand(len(weights), -1), *evidence]

    @torch.no_grad()
    def client_update(self, work: LocalWork) -> Tensors:
        """Counts and sums have one more label at their end, which every row has."""
        sent: dict[str, Any] = defaultdict(int)
        for modality, features in self.features.items():
            for vectors, owners, targets in features.variants(work):
                shares = 1 / owners.bincount()[owners, None].double()
                members = torch.cat([targets, targets.new_ones(len(targets), 1)], 1)[owners] * shares
                upper = torch.triu_indices(vectors.shape[1], vectors.shape[1])
                sent[f"{modality}/counts"] += members.sum(0)
                sent[f"{modality}/sums"] += members.T @ vectors
                sent[f"{modality}/products"] += ((shares * vectors).T @ vectors)[*upper]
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
        sides = dict.fromkeys(self.features, Sides.calibrated(torch.zeros_like(prior)))
        for modality, head in self._heads(sums).items():
            fitted[f"heads.{modality}.weight"], fitted[f"heads.{modality}.bias"], sides[modality] = head
        combining, together = self._together([*sides.values()], having / rows, sums)
        if self.has_cuts:
            lines = [together, *sides.values()]
            fitted["cuts"] = torch.stack([fitted_cuts(prior, having / rows, own) for own in lines])
        for key in self.familiarity:
            own = under(f"{key}/", sums)
            fitted[f"familiarity.{key}"] = familiarity.from_sums(
                own["counts"][-1].item(), own["sums"][-1], own["products"], self.features[key].blocks
            )
        return fitted | combining

    def _heads(self, sums: Tensors) -> dict[Modality, LabelHead]:
        """Of the inputs that some row has."""
        nothing = {
            each: torch.zeros(len(self.prior) + 1, width).double() for each, width in self.widths.items()
        }
        class_sums = {each: sums.get(f"{each}/sums", zeros)[:-1] for each, zeros in nothing.items()}
        heads = {}
        for modality, features in self.features.items():
            own = under(f"{modality}/", sums)
            if own and own["counts"].any():
                stand_ins = self.stand_ins.weights(modality, class_sums)[0]
                heads[modality] = self._fit(LabelMoments(**own), features.blocks, stand_ins)
        return heads

    def _together(self, sides: Sequence[Sides], shares: Tensor, sums: Tensors) -> tuple[Tensors, Sides]:
        """Any parameters that combine the inputs, and how a row with all of them then scores."""
        return {}, Sides.of_sum(sides)

    def _fit(self, moments: LabelMoments, blocks: Sequence[slice], stand_ins: Tensor) -> LabelHead:
        """Without stand-ins, a label that all of the modality's rows have, or none, gets no evidence."""
        if len(blocks) > 1 or len(stand_ins):
            return fit_mix(moments, blocks, stand_ins, self.options.shrinkage)
        covariance, width = moments.covariance, len(moments.covariance)
        shrinkage = self.options.shrinkage or STRENGTH * width / (moments.rows + STRENGTH * width)
        spread = covariance.trace().clamp(min=1e-9) / width
        shrunk = (1 - shrinkage) * covariance + shrinkage * spread * torch.eye(width).double()
        weight = torch.linalg.solve(shrunk, moments.difference.T).T
        middle = moments.mean + (0.5 - moments.shares[:, None]) * moments.difference
        bias = -(weight * middle).sum(1)

        # Some of the gap between a label's two sides is its rows' own noise, which new rows do not share.
        noise = torch.linalg.solve(shrunk, covariance).trace() / (moments.rows * moments.variances)
        gap = ((weight * moments.difference).sum(1) - noise).clamp(min=0).where(moments.is_known, 0)
        mean = weight @ moments.mean + bias
        variance = (weight @ covariance * weight).sum(1) - moments.variances * gap**2
        sides = Sides(mean - moments.shares * gap, mean + (1 - moments.shares) * gap, variance)
        return LabelHead(weight, bias, sides)
