"""One patient's rows, or copies, are much alike. Leaving out only one of them would flatter a fit."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.data.rows import Modality
from fedmm.encoders.inputs import Batch
from fedmm.method import LocalWork
from fedmm.method.joined import JoinedFeatures


class Fellows(NamedTuple):
    """For each row of a batch, its client's rows of the same unit and class, itself among them."""

    means: Tensor  # [rows, width]
    sizes: Tensor  # [rows, 1]


def batches_with_fellows(
    work: LocalWork, features: Mapping[Modality, JoinedFeatures]
) -> Iterator[tuple[Batch, dict[Modality, Fellows]]]:
    """Each batch, with the fellows that have each of these modalities. Without units there are none."""
    units = work.units or work.groups
    if not features or all(unit is None for unit in units):
        yield from ((batch, {}) for batch in work.batches())
        return
    numbers: dict[object, int] = {}
    keys = zip(units, work.labels, strict=True)
    owners = [
        numbers.setdefault(place if unit is None else (unit, label), len(numbers))
        for place, (unit, label) in enumerate(keys)
    ]

    def with_owners() -> Iterator[tuple[Batch, Tensor]]:
        start = 0
        for batch in work.batches():
            yield batch, torch.tensor(owners[start : start + len(batch)])
            start += len(batch)

    sums = {modality: torch.zeros(len(numbers), own.width) for modality, own in features.items()}
    sizes = {modality: torch.zeros(len(numbers), 1) for modality in features}
    for batch, own in with_owners():
        for modality, joined in features.items():
            present = batch.present_on_host[joined.name][:, None].float()
            sums[modality].index_add_(0, own, present * joined.of(batch).cpu())
            sizes[modality].index_add_(0, own, present)

    for batch, own in with_owners():
        fellows = {}
        for modality in features:
            size, device = sizes[modality][own].clamp(min=1), batch.labels.device
            fellows[modality] = Fellows((sums[modality][own] / size).to(device), size.to(device))
        yield batch, fellows
