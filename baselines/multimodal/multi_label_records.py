"""`gaussian` for records with several labels a row, in one message.

The sums tell how far each input sets the labels apart. How the inputs' errors are correlated is measured by
each client, on a model of its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from fedmm.baselines.multimodal import weighing
from fedmm.baselines.multimodal.cuts import Sides
from fedmm.baselines.multimodal.gaussian_multi_label import MultiLabelGaussian
from fedmm.baselines.multimodal.multi_label_mixing import LabelHead, LabelMoments, fit_mix
from fedmm.method import LocalWork, RoundContext, Shapes, Tensors
from fedmm.method.tensors import prefixed, under
from fedmm.task import Task


class MultiLabelRecordGaussian(weighing.Weighed, MultiLabelGaussian):
    follows_objective = True
    sums_by_class = (*MultiLabelGaussian.sums_by_class, *weighing.SUMS_BY_CLASS)

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        self.weighing = weighing.Weighing(len(self.features))

    @torch.no_grad()
    def client_update(self, work: LocalWork) -> Tensors:
        sums = super().client_update(work)
        heads, together = self._heads(sums), defaultdict[str, Any](int)
        for batch in work.batches():
            members = batch.objective.membership(batch.labels)
            evidence = torch.zeros(len(self.features), *members.shape, dtype=torch.float64)
            for line, (key, features) in zip(evidence, self.features.items(), strict=True):
                if key in heads:
                    line += features.exactly(batch) @ heads[key].weight.T + heads[key].bias
            usable = torch.stack([own.present(batch) for own in self.features.values()])
            for name, value in weighing.sums_of(evidence, usable, members).items():
                together[name] += value
        return sums | prefixed("weighing/", together)

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        return super().sum_shapes(model, context) | prefixed("weighing/", self._weighing_shapes())

    def values_returned(self, received: int) -> int:
        return super().values_returned(received) + sum(map(prod, self._weighing_shapes().values()))

    def _weighing_shapes(self) -> Shapes:
        return weighing.shapes_of_sums(len(self.features), len(self.prior))

    def _fit(self, moments: LabelMoments, blocks: Sequence[slice], stand_ins: Tensor) -> LabelHead:
        """This fit is calibrated for new rows even with one encoder, so a useless input says nothing."""
        return fit_mix(moments, blocks, stand_ins, self.options.shrinkage)

    def _together(self, sides: Sequence[Sides], shares: Tensor, sums: Tensors) -> tuple[Tensors, Sides]:
        separations = torch.stack([own.separation for own in sides])
        fitted = {
            "apart": (separations @ (shares * (1 - shares))).sqrt(),
            "correlation": weighing.fitted_from(under("weighing/", sums))["correlation"],
            "belief": torch.ones(len(sides)).double(),
        }
        weights = weighing.weights_for(torch.ones(1, len(sides), dtype=torch.bool), **fitted)[0]
        return prefixed("weighing.", fitted), Sides.calibrated(weights @ separations)
