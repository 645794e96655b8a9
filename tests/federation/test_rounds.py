"""Stages compose, and a round keeps no update for longer than it takes to add it."""

import weakref
from dataclasses import dataclass, replace

import pytest
import torch

from fedmm.federation.client import Client
from fedmm.federation.messages import Update
from fedmm.federation.round_sum import add_up, weighted_mean
from fedmm.federation.stages import UpdateStage
from fedmm.testing.specimen import Watched
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes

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


@pytest.mark.parametrize("method", ["gaussian", "pmcmfl", "fedprime"])
def test_every_clients_update_has_the_same_form_unless_the_method_says_not(lab, method):
    watched = Watched(
        lab, [f"method={method}", "missing={image_only_clients: 1, text_only_clients: 1}"], "run"
    )
    forms = {
        frozenset((name, value.shape) for name, value in (update.tensors | update.sums).items())
        for update in watched.uploads[:3]
    }
    assert (len(forms) == 1) == watched.method.sent_sums.add_up
    assert [update.weight for update in watched.uploads[:3]] == [
        update.rows for update in watched.uploads[:3]
    ]


def test_a_rounds_sum_is_the_weighted_mean_with_its_losses_and_without_what_diverged():
    def update(client, rows, value, **more):
        return Update(
            client, rows, {"w": torch.tensor([value])}, sums={"n": torch.tensor(value)}, weight=rows, **more
        )

    updates = [
        update(2, 1, 8.0, losses={"a": 1.0, "b": 5.0}),
        update(1, 50, torch.nan, diverged=True),
        update(0, 6, 4.0, losses={"a": 8.0}, shares={"w": 0.5}),
    ]
    broadcast, processes = {"w": torch.zeros(1), "unsent": torch.ones(1)}, Processes()
    total = add_up(updates, lambda each: weighted_mean(each, broadcast, processes), lambda _: {}, processes)
    assert (total.mean["w"].item(), total.mean["unsent"].item(), total.sums["n"].item()) == (5, 1, 12)
    assert total.losses == {"a": 7, "b": 5}
    assert [(log.client, log.diverged) for log in total.logs] == [(0, False), (1, True), (2, False)]


@pytest.mark.parametrize(("passes", "message"), [(0, "must go through"), (2, "twice")])
def test_aggregate_goes_through_the_updates_once(lab, monkeypatch, passes, message):
    def aggregate(self, state, updates, server):
        for _ in range(passes):
            list(updates)
        return state.shared

    monkeypatch.setattr("toys.Streaming.aggregate", aggregate)
    with pytest.raises(UserError, match=message):
        lab.train(*ONE_ROUND, "aggregator=toys:Streaming")
