"""A linear probe: a head for each modality on its frozen, unit-length features. Their logits are added."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmm.baselines.multimodal import familiarity
from fedmm.baselines.multimodal.cuts import Cuts
from fedmm.baselines.multimodal.discriminant import Moments
from fedmm.baselines.multimodal.gaussian import Gaussian
from fedmm.baselines.multimodal.gaussian_multi_label import MultiLabelGaussian
from fedmm.baselines.multimodal.measured_cuts import MeasuredCuts
from fedmm.baselines.multimodal.stand_ins import StandIns, reliance_on
from fedmm.data.rows import Modality, Row
from fedmm.encoders.inputs import Batch
from fedmm.method import (
    ByInput,
    FeatureModel,
    LocalWork,
    Losses,
    Method,
    RoundContext,
    SentSums,
    Shapes,
    Tensors,
    TrainedBy,
    modality_shares,
)
from fedmm.method.joined import features_for, inputs_of
from fedmm.method.tensors import count_values, prefixed, under
from fedmm.task import Task

SCALE = 4  # of the features, or the bias would learn far faster than the weights
SURVEYED = ("counts", "sums", "products")
SUMS_FOR_CUTS = "with several labels a row, once: each label's count, and sums of its logits"


class Linear(FeatureModel, Method):
    class Options(Method.Options):
        cuts: Cuts = "fitted"
        unfamiliar: bool = Field(
            True,
            description="To [flag rows](predicting.md#unfamiliar-rows), all clients send sums in round 1.",
        )

    needs_all_modalities = False
    reads_records = True
    vectorises = True
    trained_by: ClassVar[TrainedBy] = {"image": ["heads.image."], "text": ["heads.text."]}
    optim_defaults: ClassVar[dict[str, Any]] = {
        "optimizer": "sgd",
        "lr": 0.3,
        "momentum": 0.9,
        "weight_decay": 0.003,
        "batch_size": 16,
    }
    sent_sums = SentSums(
        f"under method.unfamiliar, once: the sum of the features, and their summed products; {SUMS_FOR_CUTS}"
    )
    sums_for_stand_ins = SentSums(
        "if an encoder is a CLIP or a SigLIP, once: each class's count and sum of features, "
        f"and the features' summed products; otherwise, {sent_sums.description}",
        by_class=True,
    )

    @classmethod
    def for_task(cls, task: Task) -> type[Method]:
        if cls is not Linear:
            return cls
        # Class weights are a way to move the cut, which a fitted one would undo.
        has_cuts = task.objective.is_multi_label and task.objective.weights is None and task.fits_cuts
        if not task.has_records and StandIns(task, features_for(task)).modalities:
            return LinearWithStandInsAndCuts if has_cuts else LinearWithStandIns
        if task.fits_familiarity:
            return LinearWithFamiliarityAndCuts if has_cuts else LinearWithFamiliarity
        return LinearWithCuts if has_cuts else cls

    def __init__(self, options: Method.Options, task: Task) -> None:
        super().__init__(options, task)
        self.features = features_for(task)
        self.inputs = inputs_of(self.features)
        self.heads = nn.ModuleDict(
            {modality: nn.Linear(own.width, len(task.class_names)) for modality, own in self.features.items()}
        )
        self._trained_by: TrainedBy = {own.name: [f"heads.{key}."] for key, own in self.features.items()}
        self.scale = SCALE * min(1, 2 / len(self.features)) ** 0.5  # or many inputs would lengthen a step
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def terms(self, features: ByInput, weights: Tensor) -> list[Tensor]:
        """Each head has its own bias, so there is no prior."""
        heads = enumerate(self.heads.items())
        evidence = [
            head(self.scale * features[key]) * weights[:, place, None] for place, (key, head) in heads
        ]
        return [torch.zeros_like(evidence[0]), *evidence]

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        """A site without pictures must not dilute the others' picture head."""
        return modality_shares(self, rows, self._trained_by)


class LinearWithFamiliarity(Linear):
    """The probe's weights do not tell where its rows lie, so the first round also sums their features."""

    follows_objective = True
    vectorises = True
    surveys_first = True

    def __init__(self, options: Method.Options, task: Task) -> None:
        super().__init__(options, task)
        self.add_familiarity()

    def client_update(self, work: LocalWork) -> Tensors:
        work.train()
        sent: dict[str, Any] = defaultdict(int, prefixed("heads.", dict(self.heads.named_parameters())))
        for key in self.familiarity if work.context.round == 1 else ():
            for values, owners, labels in self.features[key].variants(work):
                one_class = torch.zeros(len(labels), dtype=torch.long)
                moments = Moments.of(values, owners, one_class, 1)
                for name in SURVEYED:
                    sent[f"{key}/{name}"] += getattr(moments, name)
        return dict(sent)

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        return self._survey_shapes() if context.round == 1 else {}

    def _survey_shapes(self) -> Shapes:
        return {
            f"{key}/{name}": Moments.shapes(1, self.features[key].width)[name]
            for key in self.familiarity
            for name in SURVEYED
        }

    def values_returned(self, received: int) -> int:
        heads = count_values(dict(self.heads.named_parameters()))
        return heads + sum(map(prod, self._survey_shapes().values()))

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        fitted = {}
        for key in self.familiarity if context.round == 1 else ():
            rows, total, products = (sums[f"{key}/{name}"].cpu() for name in SURVEYED)
            blocks = self.features[key].blocks
            fitted[f"familiarity.{key}"] = familiarity.from_sums(rows.item(), total[0], products, blocks)
        return fitted


class LinearWithStandIns(Linear):
    """Steps can only teach a probe that a class with no rows is never the answer.

    So the first round also fits `gaussian`, which then answers for each class as far as its rows do not.
    """

    follows_objective = True
    vectorises = True
    surveys_first = True
    sent_sums = Linear.sums_for_stand_ins

    def __init__(self, options: Method.Options, task: Task) -> None:
        super().__init__(options, task)
        own_options = Gaussian.Options(name="gaussian", calibration="sums", cuts="half")
        start = Gaussian.for_task(task)(own_options, task)
        assert isinstance(start, Gaussian | MultiLabelGaussian)
        self.start = start
        if not task.fits_familiarity:
            start.familiarity.clear()
        self.features, self.inputs = self.start.features, self.start.inputs  # a batch holds each only once
        self.is_multi_label, self.stands_in_for = task.objective.is_multi_label, self.start.stands_in_for
        self.reliance = nn.ParameterDict({each: torch.ones(len(task.class_names)) for each in self.features})

    def loss(self, batch: Batch) -> Losses:
        return {"cross_entropy": batch.loss(self._probe(self.features_in(batch), self.weights_in(batch)))}

    def _probe(self, features: ByInput, weights: Tensor) -> Tensor:
        return torch.stack(super().terms(features, weights)).sum(0)

    def logits_of(self, features: ByInput, weights: Tensor) -> Tensor:
        return self._blend(self._probe(features, weights), self.start.logits_of(features, weights), weights)

    def terms(self, features: ByInput, weights: Tensor) -> list[Tensor]:
        """The blend is no sum. So an input gets the mean of what it adds before the other, and after it."""
        probe, start = (
            torch.stack(super().terms(features, weights)),
            torch.stack(self.start.terms(features, weights)),
        )

        def blend_of(*inputs: int) -> Tensor:
            return self._blend(probe[[0, *inputs]].sum(0), start[[0, *inputs]].sum(0), weights)

        prior, first = blend_of(), blend_of(1)
        if len(self.features) == 1:
            return [prior, first - prior]
        second, both = blend_of(2), blend_of(1, 2)
        return [prior, ((first - prior) + (both - second)) / 2, ((second - prior) + (both - first)) / 2]

    def _blend(self, probe: Tensor, start: Tensor, weights: Tensor) -> Tensor:
        each = [
            self.reliance[key].where(weights[:, place, None] > 0, 1)
            for place, key in enumerate(self.features)
        ]
        reliance = torch.stack(each).amin(0)
        if self.is_multi_label:
            return torch.lerp(start, probe, reliance)
        # The probe shares out, among the classes that it knows, as much of the probability as is theirs.
        start, kept = start.log_softmax(-1), reliance.clamp(min=1e-30).log()
        by_probe = (start + kept).logsumexp(-1, keepdim=True) + (probe + kept).log_softmax(-1)
        return torch.logaddexp(by_probe, start + (1 - reliance).log())

    def client_update(self, work: LocalWork) -> Tensors:
        work.train()
        heads = prefixed("heads.", dict(self.heads.named_parameters()))
        return {**heads, **self.start.client_update(work)} if work.context.round == 1 else {**heads}

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        return self.start.sum_shapes(under("start.", model), context) if context.round == 1 else {}

    def values_returned(self, received: int) -> int:
        return count_values(dict(self.heads.named_parameters())) + self.start.values_returned(received)

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        if context.round > 1:
            return {}
        fitted = prefixed("start.", self.start.server_update(under("start.", model), sums, context))
        for modality, own in self.reliance.items():
            if modality in self.stands_in_for:
                fitted[f"reliance.{modality}"] = reliance_on(sums[f"{modality}/counts"][: len(own)])
        return fitted

    def fitted_familiarity(self) -> Tensors:
        return self.start.fitted_familiarity()

    def lacking_classes(self, model: Tensors) -> dict[Modality, list[int]]:
        return self.start.lacking_classes(under("start.", model))


class LinearWithCuts(MeasuredCuts, Linear):
    vectorises = True


class LinearWithFamiliarityAndCuts(MeasuredCuts, LinearWithFamiliarity):
    vectorises = True


class LinearWithStandInsAndCuts(MeasuredCuts, LinearWithStandIns):
    vectorises = True
