"""`gaussian` for records: a discriminant for each input, and their evidence weighed by what each adds."""

import torch
from torch import Tensor

from fedmm.baselines.multimodal import weighing
from fedmm.baselines.multimodal.calibration import OCTAVES, best_multiples
from fedmm.baselines.multimodal.gaussian import Gaussian
from fedmm.baselines.multimodal.groups import Fellows
from fedmm.data.rows import Modality
from fedmm.encoders.inputs import Batch
from fedmm.method import ByInput, Shapes, Tensors
from fedmm.method.tensors import prefixed, under
from fedmm.task import Task

AS_IT_IS = int(OCTAVES.abs().argmin())  # the place of the multiple 1


class RecordGaussian(weighing.Weighed, Gaussian):
    follows_objective = True
    sums_by_class = (*Gaussian.sums_by_class, *weighing.SUMS_BY_CLASS)

    def __init__(self, options: Gaussian.Options, task: Task) -> None:
        super().__init__(options, task)
        self.weighing = weighing.Weighing(len(self.heads))

    def terms(self, features: ByInput, weights: Tensor) -> list[Tensor]:
        prior = self.prior.log_softmax(0)
        terms = [prior.expand(len(weights), -1)]
        for place, (key, head) in enumerate(self.heads.items()):
            terms.append(weights[:, place, None] * head.evidence(features[key], head.trust[0], prior))
        return terms

    def _loss_shapes(self) -> Shapes:
        together = weighing.shapes_of_sums(len(self.heads), len(self.prior))
        return dict.fromkeys(self.heads, (len(OCTAVES),)) | prefixed("weighing/", together)

    def _left_out_sums(self, batch: Batch, fellows: dict[Modality, Fellows]) -> Tensors:
        evidence, usable = self._left_out_evidence(batch, fellows)
        sums, centred = {}, []
        for key, own in evidence.items():
            sums[key] = self._losses(own, usable[key], batch.labels)
            is_known = self.heads[key].discriminant.counts > 0
            known = own[AS_IT_IS].where(is_known, 0)
            centred.append((known - known.sum(1, keepdim=True) / is_known.sum().clamp(min=1)) * is_known)
        members = batch.objective.membership(batch.labels)
        return sums | prefixed(
            "weighing/", weighing.sums_of(torch.stack(centred), torch.stack([*usable.values()]), members)
        )

    def _calibrated(self, model: Tensors, losses: Tensors) -> Tensors:
        fitted = prefixed("weighing.", weighing.fitted_from(under("weighing/", losses)))
        for key in self.heads:
            alone = best_multiples(losses[key], torch.ones(1)).item()
            fitted[f"{key}.trust"] = torch.tensor([alone, alone, model[f"{key}.trust"][2].item()])
        return fitted

    def lacking_classes(self, model: Tensors) -> dict[Modality, list[int]]:
        return {}
