"""`gaussian` under row privacy. A covariance would drown in the noise, so it fits only class means."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import hypot, prod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fedmm.baselines.multimodal import familiarity, private_fit, private_sums
from fedmm.baselines.multimodal.cuts import best_thresholds
from fedmm.baselines.multimodal.gaussian_multi_label import MultiLabelGaussian
from fedmm.baselines.multimodal.private_fit import Evidence, Means
from fedmm.baselines.multimodal.private_scales import Scales
from fedmm.baselines.multimodal.private_sums import Block, PrivateSums, Rows
from fedmm.data.objectives import THRESHOLD
from fedmm.data.rows import Modality
from fedmm.encoders.clip.paired import Paired
from fedmm.method import NOISE_VARIANCE, PREVIEW, ByInput, LocalWork, RoundContext, Shapes, Tensors
from fedmm.task import Task
from fedmm.utils.errors import UserError

# With one label a row, a class has few rows, and sums that share the budget equally all drown. So texts get
# less of a row's length, and so does a paired model, which tells much from the names alone.
TEXT_PART, PAIRED_PART = 0.5, 0.25
MOST_OVERLAPPING = 4  # encoders; a record's further ones are allowed for by weighing its inputs
FIELD_PART = 0.3  # a field has few values for the noise to fall on


class PrivateGaussian(MultiLabelGaussian):
    """It has the same linear heads, for one label a row or several."""

    follows_objective = True
    bounds_rows = True
    preview_share = 0.2
    sums_by_class: ClassVar[tuple[str, ...]] = ("/counts", "/sums")

    def __init__(self, options: Any, task: Task) -> None:
        if options.zero_shot or options.shrinkage:
            raise UserError(
                "method.zero_shot and method.shrinkage do not suit noise. Leave them out; or, at real sites, "
                "set privacy.exact=true."
            )
        super().__init__(options, task)
        self.is_multi_label, classes = task.objective.is_multi_label, len(self.prior)
        self.beliefs = private_fit.SEVERAL_LABELS if self.is_multi_label else private_fit.ONE_LABEL
        self.alone = nn.Parameter(torch.ones(len(self.features)))  # of a modality's evidence, with no other
        self.has_cuts = self.is_multi_label and options.cuts == "fitted"
        if self.has_cuts:
            self.cuts = nn.Parameter(torch.full((classes,), THRESHOLD))

    def weights_of_evidence(self, weights: Tensor) -> Tensor:
        return weights * torch.where(weights.sum(1, keepdim=True) == 1, self.alone, 1)

    def terms(self, features: ByInput, weights: Tensor) -> list[Tensor]:
        return super().terms(features, self.weights_of_evidence(weights))

    @cached_property
    def sums(self) -> PrivateSums:
        """It embeds the class names, which a model that only predicts has no need of."""
        return self._sums_with({each: self.stand_ins.names_in(each) for each in self.features})

    def _sums_with(self, names: Mapping[Modality, Sequence[Tensor | None]]) -> PrivateSums:
        text_part, paired_part = (1, 1) if self.is_multi_label else (TEXT_PART, PAIRED_PART)
        blocks, importance = {}, dict[Modality, float]()
        for modality, own in self.features.items():
            parts = [paired_part if isinstance(encoder, Paired) else 1 for encoder in own.encoders]
            lengths = [part / hypot(*parts) for part in parts]
            blocks[modality] = [
                Block(*each) for each in zip(own.blocks, lengths, names[modality], strict=True)
            ]
            importance[modality] = (
                hypot(*parts) * {"image": 1, "text": text_part, "field": FIELD_PART}[own.kind]
            )
        return PrivateSums(len(self.prior) + self.is_multi_label, blocks, importance, self._multiplied())

    def _multiplied(self) -> list[list[Modality]]:
        return [[*self.features]]

    @cached_property
    def _shapes(self) -> Shapes:
        return self._sums_with(
            {each: [None] * len(own.blocks) for each, own in self.features.items()}
        ).shapes()

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        return self._shapes

    def values_returned(self, received: int) -> int:
        return 1 + sum(map(prod, self._shapes.values()))

    @torch.no_grad()
    def client_update(self, work: LocalWork) -> Tensors:
        return self.sums.of(lambda: self._rows(work), work.preview)

    def _rows(self, work: LocalWork) -> Iterator[Rows]:
        sizes = Counter(work.groups)
        group_sizes, start = torch.tensor([sizes[each] if each else 1 for each in work.groups]).double(), 0
        for batch in work.batches():
            members = batch.objective.membership(batch.labels).cpu().double()
            if self.is_multi_label:
                members = torch.cat([members, 1 - members.amax(1, keepdim=True)], 1)
            yield Rows(
                {each: own.exactly(batch) for each, own in self.features.items()},
                {each: batch.present_on_host[own.name].double() for each, own in self.features.items()},
                members,
                group_sizes[start : start + len(batch)],
            )
            start += len(batch)

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        sums, classes = {name: value.cpu() for name, value in sums.items()}, len(self.prior)
        shares = private_fit.class_shares(sums, list(self.features), classes, self.is_multi_label)
        prior = (shares.logit() if self.is_multi_label else shares.log()) * self.uses_counts
        means = {
            key: list(private_fit.means_in(sums, key, self.sums.blocks[key], classes))
            for key in self.features
        }
        heads = {key: self._head_of(own, key, shares) for key, own in means.items()}
        fitted, separation = self._fitted(heads, sums, shares)
        for key in self.familiarity:
            fitted[f"familiarity.{key}"] = familiarity.from_noisy_means(means[key], self.features[key])
        if self.has_cuts:
            fitted["cuts"] = best_thresholds(prior, shares, separation)
        return fitted | {"prior": prior}

    def _fitted(
        self, heads: dict[Modality, Evidence], sums: Tensors, shares: Tensor
    ) -> tuple[Tensors, Tensor]:
        """The calibrated parameters, and each class's separation in a row that has every input."""
        scales = Scales(sums, self.widths, shares, self.is_multi_label, self.beliefs.caution)
        scored = {modality: head.scored for modality, head in heads.items()}
        together = scales.multiple_for(scored)
        alone = torch.tensor([scales.multiple_for({modality: own}) for modality, own in scored.items()])
        fitted = {"alone": alone / together}
        for modality, head in heads.items():
            fitted[f"heads.{modality}.weight"], fitted[f"heads.{modality}.bias"], _ = head.times(together)
        return fitted, together * torch.stack([own.separation for own in scored.values()]).sum(0)

    def _head_of(self, means: Sequence[Means], modality: Modality, shares: Tensor) -> Evidence:
        having = shares * self.is_multi_label
        parts = [
            private_fit.evidence_of(own, self.features[modality].kind, self.beliefs, having) for own in means
        ]
        return Evidence.of_all(parts).times(min(len(self.inputs), MOST_OVERLAPPING) ** -self.beliefs.overlap)

    def migrated_sums(self, sums: Tensors) -> Tensors:
        """Format 1 had no preview: its sums were about the origin, and its counts a tenth of the weights.

        After the classes came a line for rows with no label, and its counts ended with one of all rows.
        """
        lines, classes = len(self.prior) + self.is_multi_label, len(self.prior)
        former = {NOISE_VARIANCE: ()} | {
            f"{each}/{name}": shape
            for each, width in self.widths.items()
            for name, shape in (("sums", (classes + 1, width)), ("counts", (classes + 2,)))
        }
        if not sums or any(former.get(name) != value.shape for name, value in sums.items()):
            return sums
        migrated = {name: torch.zeros(shape).double() for name, shape in self._shapes.items()}
        if NOISE_VARIANCE in sums:
            migrated[NOISE_VARIANCE] = sums[NOISE_VARIANCE]
            migrated[PREVIEW + NOISE_VARIANCE] = lines * sums[NOISE_VARIANCE]
        for modality in (each for each in self.widths if {f"{each}/sums", f"{each}/counts"} <= sums.keys()):
            own, counts = sums[f"{modality}/sums"][:lines], 10 * sums[f"{modality}/counts"]
            labels_a_row = (counts[:lines].sum() / counts[-1]).clamp(1, lines)
            previewed = f"{PREVIEW}{modality}"
            migrated[f"{modality}/sums"] = private_sums.FEATURES * own
            migrated[f"{modality}/counts"] = private_sums.COUNT * counts[:lines]
            migrated[f"{previewed}/size"] = private_sums.PREVIEW_ROW * counts[-1]
            migrated[f"{previewed}/total"] = private_sums.PREVIEW_FEATURES * own.sum(0) / labels_a_row
            migrated[f"{previewed}/counts"] = private_sums.PREVIEW_COUNT * counts[:lines]
            migrated[f"{previewed}/radii"] += counts[-1].clamp(min=1)
            migrated[f"{previewed}/centres/counts"] = counts[:lines].clamp(min=1)
        return migrated
