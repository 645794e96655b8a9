"""`gaussian` for records under row privacy.

Products of all inputs with each other would make a message too large, and drown in the noise. So each input
is calibrated alone, and how far two repeat each other is assumed.
"""

from typing import Any

import torch
from torch import Tensor

from fedmm.baselines.multimodal.gaussian_private import PrivateGaussian
from fedmm.baselines.multimodal.private_fit import Evidence
from fedmm.baselines.multimodal.private_scales import Scales
from fedmm.baselines.multimodal.weighing import USUAL_CORRELATION, Weighed, Weighing, weights_for
from fedmm.data.rows import Modality
from fedmm.method import Tensors
from fedmm.task import Task

SAME_KIND_CORRELATION = 0.5  # of the errors of two columns of images, or two of texts


class PrivateRecordGaussian(Weighed, PrivateGaussian):
    follows_objective = True

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        del self.alone
        self.weighing = Weighing(len(self.features))

    def weights_of_evidence(self, weights: Tensor) -> Tensor:
        return weights

    def _multiplied(self) -> list[list[Modality]]:
        return [[key] for key in self.features]

    def _fitted(
        self, heads: dict[Modality, Evidence], sums: Tensors, shares: Tensor
    ) -> tuple[Tensors, Tensor]:
        fitted, separations = Tensors(), []
        for key, head in heads.items():
            scales = Scales(sums, {key: self.widths[key]}, shares, self.is_multi_label, self.beliefs.caution)
            weight, bias, scored = head.times(scales.multiple_for({key: head.scored}))
            fitted |= {f"heads.{key}.weight": weight, f"heads.{key}.bias": bias}
            separations.append(scored.separation.clamp(min=0))
        kinds = [own.kind for own in self.features.values()]
        is_alike = torch.tensor([[one == other != "field" for other in kinds] for one in kinds])
        correlation = (
            torch.where(is_alike, SAME_KIND_CORRELATION, USUAL_CORRELATION).fill_diagonal_(1).double()
        )
        apart, belief = (torch.stack(separations) @ shares).sqrt(), torch.ones(len(kinds)).double()
        fitted |= {"weighing.apart": apart, "weighing.correlation": correlation}
        weights = weights_for(torch.ones(1, len(kinds), dtype=torch.bool), apart, correlation, belief)[0]
        return fitted, weights @ torch.stack(separations)
