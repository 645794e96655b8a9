"""The first release's hooks that its stored outcomes do not reach."""

import pytest
import torch

import fedmm
from fedmm.completion.generator import GeneratorContext
from fedmm.federation.probe import describe

pytestmark = pytest.mark.usefixtures("no_pages")


def test_the_old_names_for_vectorising_are_the_new_ones(lab):
    class Limit:
        def stack_size(self):
            return super().stack_size() + 1

    class Mine(Limit, fedmm.PromptFL):
        stacks = fedmm.PromptFL.stacks

    class Child(Mine):
        def stack_size(self):
            return 2 * super().stack_size()

    assert (Mine.vectorises, Child.vectorises, Child.stacks, fedmm.Method.stacks) == (
        True,
        False,
        False,
        False,
    )
    method, _ = lab.method("method=promptfl")
    limit, method.__class__ = method.max_vectorised(), Child
    assert method.max_vectorised() == 2 * (limit + 1)
    method.stacks = True
    assert method.vectorises and not Child.vectorises


def test_aggregate_may_be_called_by_hand(lab):
    updates = [
        fedmm.Update(0, 1, {"w": torch.zeros(1)}),
        fedmm.Update(1, 6, {"w": torch.ones(1)}, {"w": 0.5}),
    ]
    server = fedmm.Server(processes=lab.encoders().processes, represent_probe=None)
    rule = fedmm.FedAvg(fedmm.FedAvg.Options(name="mine"))
    assert rule.aggregate(fedmm.State({"w": torch.zeros(1)}), updates, server)["w"] == 0.75


def test_a_probe_of_ones_own_is_filled_and_run(lab, monkeypatch):
    features = []

    def aggregate(self, state, updates, server):
        updates = list(updates)
        features.extend(server.represent_probe(update.tensors) for update in updates)
        return fedmm.FedAvg.aggregate(self, state, updates, server)

    monkeypatch.setattr(
        "toys.Streaming.probe", lambda _, names, kind: describe(names, kind)[:5], raising=False
    )
    monkeypatch.setattr("toys.Streaming.aggregate", aggregate)
    run = lab.train("method=toys:Linear", "aggregator=toys:Streaming", "federation.rounds=1")
    assert run.results["probe"] == {"rows": 5, "with_image": 0}
    assert [each.shape for each in features] == [(5, 3)] * 3 and not torch.equal(*features[:2])
    plain = lab.train("method=toys:Linear", "federation.rounds=1", output="plain")
    torch.testing.assert_close(run.weights, plain.weights, rtol=0, atol=0)


def test_a_regularise_of_ones_own_keeps_clients_from_being_vectorised(lab, monkeypatch):
    lab.train("method=promptfl", "aggregator=toys:Streaming", "speed.together=2")
    monkeypatch.setattr("toys.Streaming.regularise", lambda *_: {}, raising=False)
    with pytest.raises(fedmm.UserError, match="penalty on their loss"):
        lab.train("method=promptfl", "aggregator=toys:Streaming", "speed.together=2", output="refused")


def test_aggregate_begins_before_the_clients_train_and_may_reset_them(lab, monkeypatch):
    def aggregate(self, state, updates, server):
        self.pull = state.round + 1.0
        state.private.clear()
        mean = fedmm.FedAvg.aggregate(self, state, updates, server)
        assert not state.private
        return mean

    words = ("method={name: toys:Linear, private_bias: true}", "aggregator=toys:Streaming")
    kept = lab.train(*words, output="kept")
    monkeypatch.setattr("toys.Streaming.aggregate", aggregate)
    monkeypatch.setattr(
        "toys.Streaming.regularise", lambda self, *_: {"pull": torch.tensor(self.pull)}, raising=False
    )
    run = lab.train(*words)
    assert [losses["pull"] for losses in run.column("losses")] == [1, 2]
    assert run.weights.keys() == kept.weights.keys()
    assert not torch.equal(run.weights["client/0/head.bias"], kept.weights["client/0/head.bias"])


@pytest.mark.parametrize(("passes", "message"), [(0, "must go through"), (2, "twice")])
def test_aggregate_goes_through_the_updates_once(lab, monkeypatch, passes, message):
    def aggregate(self, state, updates, server):
        assert all(list(updates) for _ in range(passes))
        return state.shared

    monkeypatch.setattr("toys.Streaming.aggregate", aggregate)
    with pytest.raises(fedmm.UserError, match=message):
        lab.train("method=toys:Linear", "aggregator=toys:Streaming")


def test_every_round_begins_once_and_before_the_tensors_are_loaded(lab, monkeypatch):
    def begin_round(self, number, rounds):
        begun.append(number)
        self.head.bias.data.zero_()

    words = ("method=toys:Linear", "federation={rounds: 8, participation: 0.3, score_every: 8}")
    words += ("missing.text_only_clients=2", "completion.image=drop")  # so that some rounds have no client
    plain, begun = lab.train(*words, output="plain"), []
    monkeypatch.setattr("toys.Linear.begin_round", begin_round, raising=False)
    torch.testing.assert_close(lab.train(*words).weights, plain.weights, rtol=0, atol=0)
    assert begun == [*range(1, 9)] and [] in plain.column("clients")


def test_a_generator_keeps_a_context_of_its_own():
    class Mine(fedmm.Generator):
        context = "a photo of"

        def plan(self, gap):
            return {}

    generator = Mine(None, GeneratorContext("text", None, None))
    assert (generator.context, generator.workshop.modality) == ("a photo of", "text")
