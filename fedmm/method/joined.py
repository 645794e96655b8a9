"""One input as all of its encoders see it: their unit-length summaries, side by side."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.rows import MODALITIES, Modality
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Batch, Variants
from fedmm.encoders.whole import Averaged, FieldFeatures, WholeInput
from fedmm.method.work import LocalWork
from fedmm.task import Task


class JoinedFeatures:
    def __init__(self, inputs: Sequence[FrozenEncoder[Any] | WholeInput]) -> None:
        self.inputs, self.name, self.kind = inputs, inputs[0].input_name, inputs[0].modality
        self.encoders: list[Any] = [each.encoder if isinstance(each, Averaged) else each for each in inputs]
        edges = [0, *accumulate(each.width for each in inputs)]
        self.blocks = [slice(*pair) for pair in pairwise(edges)]  # each encoder's columns
        self.width = edges[-1]
        self.is_whole = isinstance(inputs[0], WholeInput)  # if not, one image or text of a row is read

    @classmethod
    def for_input(
        cls, name: Modality, task: Task, encoders: Sequence[FrozenEncoder[Any]] = ()
    ) -> "JoinedFeatures":
        """With no `encoders`, by those that the settings list for its kind."""
        if name in task.fields:
            return cls([FieldFeatures(name, task.fields[name], task.encoders.processes.device)])
        encoders = encoders or task.encoders.all_summaries(task.kinds[name])
        is_whole = task.encoders.settings.reading == "whole"
        return cls([Averaged(name, encoder) for encoder in encoders] if is_whole else encoders)

    def present(self, batch: Batch) -> Tensor:
        return batch.present[self.name]

    def of(self, batch: Batch) -> Tensor:
        """`[B, width]`."""
        return torch.cat([normalize(batch[each].summary, dim=-1) for each in self.inputs], -1)

    def exactly(self, batch: Batch) -> Tensor:
        """The same in float64 on the CPU. Whatever an encoder gives, no block is longer than 1."""
        summaries = (batch[each].summary.cpu().double().nan_to_num(0, 0, 0) for each in self.inputs)
        return torch.cat([normalize(each, dim=-1) for each in summaries], -1)

    def variants(self, work: LocalWork) -> Iterator[Variants]:
        """Every view or caption of a client's rows, in float64 on the CPU."""
        for parts in zip(*map(work.variants, self.inputs), strict=True):
            values = torch.cat([normalize(part.values.summary.cpu().double()) for part in parts], 1)
            yield parts[0]._replace(values=values)


def features_for(task: Task) -> dict[Modality, JoinedFeatures]:
    """By a key that can name tensors, as a column's heading may not."""
    return {
        name if name in MODALITIES else f"input_{number}": JoinedFeatures.for_input(name, task)
        for number, name in enumerate(task.modalities)
    }


def inputs_of(features: dict[Modality, JoinedFeatures]) -> list[FrozenEncoder[Any] | WholeInput]:
    return [each for own in features.values() for each in own.inputs]
