"""A model whose logits are a prior plus the evidence of each input's frozen features.

The engine can ask such a model why it answers as it does, and whether it has seen rows like this one.
"""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from fedmm.encoders.inputs import Batch
from fedmm.method.base import BaseMethod
from fedmm.method.joined import JoinedFeatures
from fedmm.method.work import Tensors

ByInput = Mapping[str, Tensor]  # `[B, width]` under each key of `FeatureModel.features`


class FeatureModel(BaseMethod):
    """It is listed before the base that says how it is fitted.

    Attributes:
        features: How each input is read.
        familiarity: For each input of images or texts, the weights and then the bias of its `strangeness`.
    """

    features: dict[str, JoinedFeatures]
    familiarity: nn.ParameterDict

    def add_familiarity(self) -> None:
        """It is all zeros until it is fitted."""
        read = {key: own for key, own in self.features.items() if own.kind != "field"}
        self.familiarity = nn.ParameterDict({key: torch.zeros(own.width + 1) for key, own in read.items()})

    def features_in(self, batch: Batch) -> Tensors:
        return {key: own.of(batch) for key, own in self.features.items()}

    def weights_in(self, batch: Batch) -> Tensor:
        """`[B, inputs]`: how much each input counts in each row. One that is missing has 0."""
        return self.weigh(torch.stack([own.present(batch) for own in self.features.values()], 1))

    def weigh(self, present: Tensor) -> Tensor:
        return present.float()

    def weighing_values(self) -> Tensors:
        """What `weigh` goes by, if it does not give every input that is present a 1."""
        return {}

    @abstractmethod
    def terms(self, features: ByInput, weights: Tensor) -> list[Tensor]:
        """The prior, and then each input's evidence. Each is `[B, classes]`, and their sum is the logits."""

    def logits_of(self, features: ByInput, weights: Tensor) -> Tensor:
        prior, *evidence = self.terms(features, weights)
        return sum(evidence, prior)

    def forward(self, batch: Batch) -> Tensor:
        # Its answers take next to no arithmetic, and are not worth rounding.
        with nullcontext() if self.training else torch.autocast(batch.labels.device.type, enabled=False):
            return self.logits_of(self.features_in(batch), self.weights_in(batch))

    def fitted_familiarity(self) -> Tensors:
        """A model of an earlier release has none, nor has one whose clients sent no sums."""
        return {key: own for key, own in getattr(self, "familiarity", {}).items() if own.any()}


def strangeness(features: Tensor, familiarity: Tensor) -> Tensor:
    """`[B]`. Over new rows like the training rows, it is about standard normal in its upper tail."""
    return features @ familiarity[:-1] + familiarity[-1]


def has_familiarity(tensors: Tensors) -> bool:
    """Whether a stored model can tell an unfamiliar row."""
    return any("familiarity." in name and own.any() for name, own in tensors.items())
