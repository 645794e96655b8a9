"""A linear probe: a head for each modality on its frozen, unit-length features. Their logits are added."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fedmm.baselines.multimodal.cuts import Cuts
from fedmm.baselines.multimodal.gaussian import Gaussian
from fedmm.baselines.multimodal.gaussian_multi_label import MultiLabelGaussian
from fedmm.baselines.multimodal.joined import features_for, inputs_of
from fedmm.baselines.multimodal.measured_cuts import MeasuredCuts
from fedmm.baselines.multimodal.stand_ins import StandIns, reliance_on
from fedmm.data.rows import Modality, Row
from fedmm.encoders.inputs import Batch
from fedmm.method import (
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
from fedmm.method.tensors import count_values, prefixed, under
from fedmm.task import Task

SCALE = 4  # of the features, or the bias would learn far faster than the weights
SUMS_FOR_CUTS = "with several labels a row, once: each label's count, and sums of its logits"


class Linear(Method):
    class Options(Method.Options):
        cuts: Cuts = "fitted"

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
    sent_sums = SentSums(SUMS_FOR_CUTS)
    sums_for_stand_ins = SentSums(
        "if an encoder is a CLIP or a SigLIP, once: each class's count and sum of features, "
        f"and the features' summed products; {SUMS_FOR_CUTS}",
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

    def forward(self, batch: Batch) -> Tensor:
        logits = [
            self.heads[modality](self.scale * features.of(batch)) * features.present(batch)[:, None]
            for modality, features in self.features.items()
        ]
        return torch.stack(logits).sum(0)

    def shares(self, rows: Sequence[Row]) -> dict[str, float]:
        """A site without pictures must not dilute the others' picture head."""
        return modality_shares(self, rows, self._trained_by)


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
        self.start = Gaussian.for_task(task)(own_options, task)
        assert isinstance(self.start, Gaussian | MultiLabelGaussian)
        self.features, self.inputs = self.start.features, self.start.inputs  # a batch holds each only once
        self.is_multi_label, self.stands_in_for = task.objective.is_multi_label, self.start.stands_in_for
        self.reliance = nn.ParameterDict({each: torch.ones(len(task.class_names)) for each in self.features})

    def loss(self, batch: Batch) -> Losses:
        return {"cross_entropy": batch.loss(super().forward(batch))}

    def forward(self, batch: Batch) -> Tensor:
        probe, start = super().forward(batch).float(), self.start(batch)
        each = [own.where(batch.present[modality][:, None], 1) for modality, own in self.reliance.items()]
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

    def lacking_classes(self, model: Tensors) -> dict[Modality, list[int]]:
        return self.start.lacking_classes(under("start.", model))


class LinearWithCuts(MeasuredCuts, Linear):
    vectorises = True


class LinearWithStandInsAndCuts(MeasuredCuts, LinearWithStandIns):
    vectorises = True
