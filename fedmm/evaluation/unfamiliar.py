"""Which of a row's inputs are unlike those that the model was trained on."""

from collections.abc import Sequence
from statistics import NormalDist

import torch

from fedmm.data.fields import Fields, Range
from fedmm.data.rows import Modality, Row
from fedmm.encoders.inputs import Batch
from fedmm.method import BaseMethod, FeatureModel
from fedmm.method.feature_model import strangeness

FLAGGED_SHARE = 0.05  # of the familiar rows
OVERSHOOT = 0.5  # of a field's range: how far beyond it a number is still familiar
Unfamiliar = tuple[Modality, ...] | None  # None if the model cannot tell


def cut_for(inputs: int) -> float:
    """Of the strangeness, in a row with so many inputs of images or texts. They share the flagged rows."""
    return NormalDist().inv_cdf(1 - FLAGGED_SHARE / max(inputs, 1))


def familiar_numbers(values: Range) -> tuple[float, float]:
    room = OVERSHOOT * (values.max - values.min)
    return values.min - room, values.max + room


@torch.no_grad()
def unfamiliar_inputs(
    method: BaseMethod, batch: Batch, rows: Sequence[Row], fields: Fields
) -> list[Unfamiliar]:
    """For each of the `rows` of a `batch`. Only what a row came with is judged, and no imputed value."""
    if not isinstance(method, FeatureModel) or not (familiarity := method.fitted_familiarity()):
        return [None] * len(rows)
    scores = {
        method.features[key].name: strangeness(method.features[key].of(batch), own).tolist()
        for key, own in familiarity.items()
    }
    ranges = {name: familiar_numbers(own) for name, own in fields.items() if isinstance(own, Range)}
    found: list[Unfamiliar] = []
    for place, row in enumerate(rows):
        judged = [name for name in scores if row.is_observed(name)]
        cut = cut_for(len(judged))
        strange = [name for name in judged if scores[name][place] > cut]
        for name, (least, most) in ranges.items():
            if name in row.values and not least <= float(str(row.values[name])) <= most:
                strange.append(name)
        found.append(tuple(strange))
    return found
