"""One modality's part of `gaussian`: its parameters, the evidence that it gives, and how it is fitted."""

from typing import Any

import torch
from torch import Tensor, nn

from fedmm.baselines.multimodal.calibration import STRENGTHS, tune
from fedmm.baselines.multimodal.discriminant import Discriminant, Gaussians, Moments
from fedmm.baselines.multimodal.groups import Fellows
from fedmm.baselines.multimodal.mixing import fit_mix, untried
from fedmm.baselines.multimodal.stand_ins import centred
from fedmm.method import Tensors
from fedmm.method.joined import JoinedFeatures

OVERLAP = 0.8  # what a modality's evidence is worth beside the other's, until paired rows say more
NEVER = -1e30


class Head(nn.Module):
    """One encoder's discriminant."""

    def __init__(
        self, options: Any, classes: int, features: JoinedFeatures, zero_shot: Tensor | None = None
    ) -> None:
        super().__init__()
        self.options, self.blocks, width = options, features.blocks, features.width
        shapes = [(classes, width), (classes,), (classes, width), (classes,), (3 * len(self.blocks),)]
        for name, shape in zip(Discriminant._fields, shapes, strict=True):
            self.register_parameter(name, nn.Parameter(torch.zeros(shape)))
        # Its logit scales: alone, beside the other modality, and of the zero-shot logits. Stored models
        # have them under this name.
        self.trust = nn.Parameter(torch.zeros(3))
        self.zero_shot = zero_shot  # their weights

    @property
    def discriminant(self) -> Discriminant:
        return Discriminant(*map(self.get_parameter, Discriminant._fields))

    def evidence(self, features: Tensor, multiple: Tensor, prior: Tensor) -> Tensor:
        """What it adds to the log-prior."""
        return self._among_known(features, self.discriminant.logits(features), multiple, prior)

    def left_out_evidence(self, features: Tensor, labels: Tensor, multiple: Tensor, prior: Tensor) -> Tensor:
        """For rows that it was fitted on, as if each had been left out."""
        return self._among_known(features, self.discriminant.left_out(features, labels), multiple, prior)

    def evidence_without(
        self, fellows: Fellows, features: Tensor, labels: Tensor, multiple: Tensor, prior: Tensor
    ) -> Tensor:
        """`left_out_evidence` if each row's fellows are left out too."""
        return self._among_known(features, self._logits_without(fellows, features, labels), multiple, prior)

    def _logits_without(self, fellows: Fellows, features: Tensor, labels: Tensor) -> Tensor:
        """They move as far as those of the fellows' mean do."""
        at_mean = self.discriminant.left_out_by_block(fellows.means, labels, self.blocks, fellows.sizes)
        return at_mean + (features - fellows.means) @ self.discriminant.weight.T

    def _among_known(self, features: Tensor, logits: Tensor, multiple: Tensor, prior: Tensor) -> Tensor:
        """A class that it does not know keeps its prior or zero-shot share."""
        start = prior
        if self.zero_shot is not None:
            named = features @ self.zero_shot.T
            start, logits = named.log_softmax(-1), logits + self.trust[2] * named
        is_known = self.discriminant.counts > 0
        among_known = (multiple * logits + prior).where(is_known, NEVER).log_softmax(-1)
        known_share = start.where(is_known, NEVER).logsumexp(-1, keepdim=True)
        return (among_known + known_share).where(is_known, start) - prior

    def fit(self, moments: Moments, stand_ins: tuple[Tensor, Tensor], prior: Tensor) -> Tensors:
        """Its parameters by name, or none if there is nothing to go by."""
        if not moments.counts.any():
            return {}
        discriminant, named = self._discriminant_of(moments)
        return discriminant._asdict() | {"trust": self._first_trust(named)}

    def _discriminant_of(self, moments: Moments) -> tuple[Discriminant, float]:
        """With the weight of the zero-shot logits beside it."""
        gaussians, shrinkage = Gaussians(moments), self.options.shrinkage
        given = shrinkage and max(gaussians.freedom, 1) * shrinkage / max(1 - shrinkage, 1e-12)
        strength, scale, named = given or gaussians.width, 1.0, 1.0
        if self.options.calibration != "none":
            strengths = [given] if given else [gaussians.width * each for each in STRENGTHS]
            zero_shot = None if self.zero_shot is None else self.zero_shot.cpu().double()
            strength, scale, named = tune(gaussians, strengths, zero_shot)
        return gaussians.discriminant(strength, scale), named

    def _first_trust(self, named: float) -> Tensor:
        return torch.tensor([1, 1 if self.options.calibration == "none" else OVERLAP, named])

    def finished(self, own: Tensors) -> Tensors:
        """Only the second exchange needs the classes' means and counts, which could give rows away.

        A finished model keeps no more of them than which classes it knows.
        """
        blanked = {name: torch.zeros_like(own[name]) for name in ("means", "influence")}
        return blanked | {"counts": (own["counts"] > 0).float()}


class MixedHead(Head):
    """The discriminants of several encoders, and the stand-ins, each as far as it is to be trusted."""

    def __init__(self, options: Any, classes: int, features: JoinedFeatures) -> None:
        super().__init__(options, classes, features)
        self.reliance = nn.Parameter(torch.zeros(classes))
        self.stand_in_weight = nn.Parameter(torch.zeros(classes, features.width))
        self.stand_in_bias = nn.Parameter(torch.zeros(classes))

    def evidence(self, features: Tensor, multiple: Tensor, prior: Tensor) -> Tensor:
        return multiple * self._mixed(features, self.discriminant.logits(features))

    def left_out_evidence(self, features: Tensor, labels: Tensor, multiple: Tensor, prior: Tensor) -> Tensor:
        own = self.discriminant.left_out_by_block(features, labels, self.blocks)
        return self._of_known(features, own, multiple)

    def evidence_without(
        self, fellows: Fellows, features: Tensor, labels: Tensor, multiple: Tensor, prior: Tensor
    ) -> Tensor:
        return self._of_known(features, self._logits_without(fellows, features, labels), multiple)

    def _of_known(self, features: Tensor, own: Tensor, multiple: Tensor) -> Tensor:
        """No training row is of a class without rows, so those must not count as wrong answers."""
        return (multiple * self._mixed(features, own)).where(self.discriminant.counts > 0, NEVER)

    def _mixed(self, features: Tensor, own: Tensor) -> Tensor:
        return self.reliance * own + features @ self.stand_in_weight.T + self.stand_in_bias

    def fit(self, moments: Moments, stand_ins: tuple[Tensor, Tensor], prior: Tensor) -> Tensors:
        trust = {"trust": self._first_trust(1)}
        if not moments.counts.any():
            weights, is_names = stand_ins
            if not len(weights):
                return {}
            return trust | {"stand_in_weight": torch.einsum("s,scd->cd", untried(is_names), centred(weights))}
        parts = [self._discriminant_of(part)[0] for part in moments.by_block(self.blocks)]
        mix = fit_mix(moments, self.blocks, parts, stand_ins, prior, self.options.calibration != "none")
        rest = {"reliance": mix.reliance, "stand_in_weight": mix.weight, "stand_in_bias": mix.bias}
        return mix.discriminant._asdict() | rest | trust

    def finished(self, own: Tensors) -> Tensors:
        """It is folded into one layer, as a stand-in alone would be a class's mean of the other modality."""
        reliance = own["reliance"]
        return super().finished(own) | {
            "weight": reliance[:, None] * own["weight"] + own["stand_in_weight"],
            "bias": reliance * own["bias"] + own["stand_in_bias"],
            "reliance": torch.ones_like(reliance),
            "stand_in_weight": torch.zeros_like(own["weight"]),
            "stand_in_bias": torch.zeros_like(own["bias"]),
        }
