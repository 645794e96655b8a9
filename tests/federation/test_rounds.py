"""Stages compose, and a round keeps no update for longer than it takes to add it."""

import weakref
from dataclasses import dataclass, replace

import pytest
import torch

from fedmm.federation.client import Client
from fedmm.federation.stages import UpdateStage

pytestmark = pytest.mark.usefixtures("no_pages")
ONE_ROUND = ["method=toys:Linear", "federation.rounds=1", "optim={optimizer: sgd, lr: 1}"]


@dataclass
class Clip(UpdateStage):
    bound: float

    def on_client(self, update, broadcast, context):
        changes = {
            name: (new - broadcast[name]).clamp(-self.bound, self.bound)
            for name, new in update.tensors.items()
        }
        return replace(update, tensors={name: broadcast[name] + change for name, change in changes.items()})


@dataclass
class Code(UpdateStage):
    """What the client scales and shifts, the server brings back."""

    scale: float
    shift: float

    def on_client(self, update, broadcast, context):
        return replace(
            update, tensors={name: self.scale * x + self.shift for name, x in update.tensors.items()}
        )

    def on_server(self, total, broadcast, context):
        return replace(total, mean={name: (x - self.shift) / self.scale for name, x in total.mean.items()})


@pytest.mark.parametrize(("aggregator", "server_rate"), [("fedavg", 1), ("{name: fedavgm, lr: 3}", 3)])
def test_stages_nest_around_the_sum_and_come_before_the_servers_optimiser(
    lab, monkeypatch, aggregator, server_rate
):
    start, alone = (
        lab.method(*ONE_ROUND)[0].head.weight.detach().cpu(),
        lab.train(*ONE_ROUND, "aggregator=local"),
    )
    changes = torch.stack([alone.weights[f"client/{client}/head.weight"] for client in range(3)]) - start
    assert 0.2 < (changes.abs() > 0.2).float().mean() < 0.9

    stages = [Clip(0.2), Code(2, 1), Code(0.25, -3)]
    monkeypatch.setattr("fedmm.assembly.simulating.stages_for", lambda *_: stages)
    staged = lab.train(*ONE_ROUND, f"aggregator={aggregator}", output="staged").weights["head.weight"]
    torch.testing.assert_close(staged, start + server_rate * changes.clamp(-0.2, 0.2).mean(0))


@pytest.mark.parametrize("aggregator", ["fedavg", "fedadam", "toys:Streaming"])
def test_memory_is_flat_in_the_clients(lab, monkeypatch, aggregator):
    alive, most, fit = weakref.WeakSet(), [], Client.fit

    def watched(*arguments):
        alive.add((update := fit(*arguments)).tensors["head.weight"])
        most.append(len(alive))
        return update

    monkeypatch.setattr(Client, "fit", watched)
    lab.train("method=toys:Linear", "federation.clients=20", f"aggregator={aggregator}")
    assert (len(most), max(most)) == (40, 2)
