"""Weighing a record's inputs by what each adds to the others that the row has.

Each input gives calibrated evidence of its own, which sets a class d deviations apart. Adding it all up would
count twice what two inputs both say. So the evidence is combined as a linear discriminant combines features:
with R for how the inputs' errors are correlated, input i has the weight (R⁻¹d)ᵢ / dᵢ. That is 1 for an input
that is alone or independent, and a third for each of three copies.
"""

import torch
from torch import Tensor, nn

from fedmm.method import FeatureModel, Shapes, Tensors

SUMS_BY_CLASS = ("/evidence", "/labels")
SIGNIFICANT = (
    2  # deviations of chance; an input whose evidence follows the labels by fewer counts for nothing
)
FEW_ROWS = 10  # so many imaginary rows draw a correlation towards the usual one
USUAL_CORRELATION, LEAST_EIGENVALUE = 0.2, 0.01


class Weighing(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.apart = nn.Parameter(torch.ones(inputs))  # d, in any unit
        self.correlation = nn.Parameter(torch.eye(inputs))
        self.belief = nn.Parameter(torch.ones(inputs))  # that the input tells anything, from 0 to 1

    def forward(self, present: Tensor) -> Tensor:
        """`[rows, inputs]` of weights, none negative, given which inputs each row has."""
        return weights_for(present, self.apart, self.correlation, self.belief)


def weights_for(present: Tensor, apart: Tensor, correlation: Tensor, belief: Tensor) -> Tensor:
    used, pattern_of = (present & (apart * belief > 0)).unique(dim=0, return_inverse=True)
    apart = apart.clamp(min=1e-9)
    while True:  # an input that would count against itself is left out, and the rest are weighed again
        among = correlation * (used[:, :, None] & used[:, None]) + torch.diag_embed((~used).to(apart))
        weights = torch.linalg.solve(among, (apart * used)[..., None])[..., 0] / apart
        if not (weights < 0).any():
            return (weights.clamp(max=1) * belief)[pattern_of]
        used = used & (weights >= 0)


class Weighed(FeatureModel):
    """To be listed before the model whose inputs it weighs."""

    weighing: Weighing

    def weigh(self, present: Tensor) -> Tensor:
        return self.weighing(present)

    def weighing_values(self) -> Tensors:
        return dict(self.weighing.named_parameters())


def shapes_of_sums(inputs: int, classes: int) -> Shapes:
    by_pair, by_class = (inputs, inputs), (classes, inputs)
    return {
        "pairs": by_pair,
        "products": by_pair,
        "evidence": by_class,
        "labels": by_class,
        "right": (inputs,),
    }


def sums_of(evidence: Tensor, usable: Tensor, members: Tensor) -> Tensors:
    """What a batch adds.

    Args:
        evidence: `[inputs, rows, classes]`.
        usable: `[inputs, rows]`, false where there is none.
        members: `[rows, classes]`, 1 for each class that a row has.
    """
    usable, members = usable.cpu().double(), members.cpu().double()
    evidence = evidence.cpu().double() * usable[..., None]
    return {
        "pairs": usable @ usable.T,
        "products": evidence.flatten(1) @ evidence.flatten(1).T,
        "evidence": evidence.sum(1).T,
        "labels": (usable @ members).T,
        "right": (evidence * members).sum((1, 2)),
    }


def fitted_from(sums: Tensors) -> Tensors:
    """`Weighing`'s parameters, by regressing each input's evidence on the labels."""
    rows = sums["pairs"].diagonal().clamp(min=1)
    means, shares = (sums["evidence"] / rows).T, (sums["labels"] / rows).T
    of_labels = (shares * (1 - shares)).sum(1).clamp(min=1e-9)  # their variance
    along = (sums["right"] / rows - (means * shares).sum(1)) / of_labels.sqrt()  # the part that follows them
    covariance = sums["products"] / sums["pairs"].clamp(min=1) - means @ means.T
    errors = covariance - along.outer(along)
    deviations = errors.diagonal().maximum(covariance.diagonal() / 1000).clamp(min=1e-12).sqrt()

    measured = sums["pairs"] / (sums["pairs"] + FEW_ROWS)
    correlation = (errors / deviations.outer(deviations)).clamp(0, 1)
    correlation = measured * correlation + (1 - measured) * USUAL_CORRELATION
    apart = (along / deviations).clamp(min=0)
    by_chance = 1 / (rows * (sums["labels"].count_nonzero(0) - 1).clamp(min=1)).sqrt()
    belief = (1 - (SIGNIFICANT * by_chance / apart.clamp(min=1e-9)) ** 2).clamp(min=0)
    return {"apart": apart, "correlation": _made_sound(correlation), "belief": belief}


def _made_sound(correlation: Tensor) -> Tensor:
    """Each was measured on other rows, so together they may not be a correlation matrix."""
    values, axes = torch.linalg.eigh(correlation.clone().fill_diagonal_(1))
    sound = axes * values.clamp(min=LEAST_EIGENVALUE) @ axes.T
    return sound / sound.diagonal().sqrt().outer(sound.diagonal().sqrt())
