from functools import partial

import pytest
import torch

from fedmm.federation.optim import Optim, Optimizer


@pytest.mark.parametrize(
    ("settings", "library"),
    [
        ({"optimizer": "adamw"}, torch.optim.AdamW),
        ({"optimizer": "sgd"}, torch.optim.SGD),
        ({"optimizer": "sgd", "momentum": 0.9}, partial(torch.optim.SGD, momentum=0.9)),
    ],
)
def test_steps_equal_those_of_torchs_own_class_when_gradients_come_and_go(settings, library):
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in ((3, 4), (5,), ())]
    theirs = [value.detach().clone().requires_grad_() for value in ours]
    optimizers = [
        Optimizer(ours, Optim(**settings, weight_decay=0.1), 0.05),
        library(theirs, 0.05, weight_decay=0.1),
    ]
    for used in ([0], [0, 1, 2], [], [1, 2], [0, 1, 2]):
        for values, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            for number in used:
                values[number].sin().sum().backward()
            optimizer.step()
        torch.testing.assert_close(ours, theirs)
