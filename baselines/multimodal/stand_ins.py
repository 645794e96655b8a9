"""What a paired image-text model says of a class that has few rows of a modality, or none.

It puts images and texts in one space. So the class's name points towards its images and its texts there,
and its texts point towards its images, as its images do towards its texts.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.rows import OTHER, Modality
from fedmm.encoders.clip.paired import SCALE, Paired, prompts_for
from fedmm.method.joined import JoinedFeatures
from fedmm.task import Task

PLENTY = 8  # a class with so many rows needs nothing to stand in for them


class StandIns:
    def __init__(self, task: Task, features: Mapping[Modality, JoinedFeatures]) -> None:
        self.features, self.is_wanted = features, task.stand_ins
        self.prompts = prompts_for(task.class_names, task.templates["coop"])
        self.modalities = [
            own.name for each, own in features.items() if any(self._paired(each))
        ]  # those that have any

    def _paired(self, modality: Modality) -> Iterator[tuple[Paired[Any], slice]]:
        if self.is_wanted and modality in self.features:
            own = self.features[modality]
            for encoder, block in zip(own.encoders, own.blocks, strict=True):
                if isinstance(encoder, Paired):
                    yield encoder, block

    def names_in(self, modality: Modality) -> list[Tensor | None]:
        """For each of the modality's encoders, the class names in its space, if it may stand in."""
        paired = [encoder for encoder, _ in self._paired(modality)]
        encoders = self.features[modality].encoders
        return [
            paired[paired.index(each)].embed(self.prompts) if each in paired else None for each in encoders
        ]

    def weights(self, modality: Modality, class_sums: Mapping[Modality, Tensor]) -> tuple[Tensor, Tensor]:
        """Each stand-in as the weights of a zero-shot classifier of this modality's features.

        Args:
            modality: The one to stand in for.
            class_sums: For each modality, `[classes, width]`: the sum of each class's features.

        Returns:
            `[stand-ins, classes, width]`, with zeros for a class that one knows nothing of; and for each,
            whether it is of the names.
        """
        found: list[tuple[Tensor, slice, bool]] = []
        for encoder, block in self._paired(modality):
            found.append((encoder.embed(self.prompts), block, True))
            for partner, its_block in self._paired(OTHER.get(modality, "")):
                if partner.source.revision == encoder.source.revision:
                    found.append((normalize(class_sums[OTHER[modality]][:, its_block]), block, False))
        weights = torch.zeros(len(found), len(self.prompts), self.features[modality].width).double()
        for own, (directions, block, _) in zip(weights, found, strict=True):
            own[:, block] = SCALE * directions
        return weights, torch.tensor([is_names for *_, is_names in found], dtype=torch.bool)


def centred(weights: Tensor) -> Tensor:
    """Less what a stand-in's classes have in common, so that one which it knows nothing of is average."""
    is_known = weights.any(-1, keepdim=True)
    return (weights - weights.sum(1, keepdim=True) / is_known.sum(1, keepdim=True).clamp(min=1)) * is_known


def reliance_on(counts: Tensor) -> Tensor:
    """How far each class's own rows decide for it: 0 with none, and 1 with plenty or the usual number.

    The mean of n rows is worth n / (n + 1) of a true one, if a row strays as far as classes lie apart.
    """
    usual = (counts.square().sum() / counts.sum().clamp(min=1e-9)).clamp(1, PLENTY)
    return (counts / (counts + 1) * (usual + 1) / usual).clamp(max=1)
