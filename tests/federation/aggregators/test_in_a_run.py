"""FedProx, the server optimisers, and the local-only and centralised references."""

import numpy as np
import pytest
import torch
from lab import serve
from torch.nn.functional import cross_entropy

from fedmm.federation.messages import Update
from fedmm.federation.optim import Optim, Stepper
from fedmm.federation.penalties import Proximal
from fedmm.federation.state import State
from fedmm.federation.training import LocalTraining
from fedmm.options import build

pytestmark = pytest.mark.usefixtures("no_pages")
CHANGES = np.random.default_rng(0).normal(size=(6, 5)) * np.array([1, 0.01, 0.5, 0.01, 0.01, 2])[:, None]


def served(**options):
    """The model after rounds in which two clients' weighted mean change is each of CHANGES."""
    state = State({"w": torch.zeros(5, dtype=torch.float64)})
    for change in torch.from_numpy(CHANGES):
        mean = state.shared["w"] + change
        updates = [Update(0, 1, {"w": mean + 3}), Update(1, 3, {"w": mean - 1})]
        state.shared = serve(state, updates, **options)
    return state.shared["w"].numpy()


def test_fedavgm_is_torchs_sgd_on_the_negative_change():
    weight = torch.zeros(5, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.7, momentum=0.9)
    for change in torch.from_numpy(CHANGES):
        weight.grad = -change
        optimizer.step()
    np.testing.assert_allclose(served(name="fedavgm", lr=0.7), weight.detach())
    np.testing.assert_allclose(served(name="fedavgm", momentum=0), served(name="fedavg"))


def test_fedadam_is_its_closed_form():
    def average(values, beta):
        return (1 - beta) * beta ** np.arange(len(values))[::-1] @ values

    steps = [
        0.01 * average(CHANGES[:end], 0.9) / (np.sqrt(average(CHANGES[:end] ** 2, 0.99)) + 1e-3)
        for end in range(1, 7)
    ]
    np.testing.assert_allclose(served(name="fedadam"), sum(steps))


def test_fedyogi_moves_its_second_moment_additively():
    expected = []
    for changes in CHANGES.T:
        weight = momentum = variance = 0
        for change in changes:
            momentum = 0.9 * momentum + 0.1 * change
            variance += 0.01 * change**2 * (1 if change**2 > variance else -1)
            weight += 0.01 * momentum / (variance**0.5 + 1e-3)
        expected.append(weight)
    np.testing.assert_allclose(served(name="fedyogi"), expected)


def test_fedprox_steps_as_autograd_does_on_the_penalised_loss(lab):
    method, batch = lab.method("method=toys:Linear")
    trained = method.trained()
    anchors = {name: value.detach() + torch.randn_like(value) for name, value in trained.items()}
    penalty = 0.3 / 2 * sum((trained[name] - anchor).square().sum() for name, anchor in anchors.items())
    gradients = torch.autograd.grad(cross_entropy(method(batch), batch.labels) + penalty, [*trained.values()])
    expected = {name: trained[name] - 0.1 * each for name, each in zip(trained, gradients, strict=True)}

    stepper = Stepper(method, Optim(optimizer="sgd"), "fp32", batch.labels.device)
    stepper.start(0.1)
    losses = stepper.step([batch], lambda: Proximal(0.3)(trained, anchors))
    torch.testing.assert_close(trained, expected)
    torch.testing.assert_close(losses["proximal"], penalty)


def test_fedprox_holds_clients_back_and_is_fedavg_at_zero(lab):
    words = [
        "method=toys:Linear",
        "optim={optimizer: sgd, lr: 0.1}",
        "federation={rounds: 1, local_epochs: 3}",
    ]
    start = lab.method(*words)[0].head.weight.detach().cpu()
    plain, free, held = (
        lab.train(*words, f"aggregator={rule}", output=str(number)).weights["head.weight"]
        for number, rule in enumerate(["fedavg", "{name: fedprox, mu: 0}", "{name: fedprox, mu: 5}"])
    )
    assert torch.equal(free, plain)
    assert (held - start).norm() < (plain - start).norm() * 0.9


@pytest.fixture
def rounds(monkeypatch):
    """(tensors at the start, rows, tensors at the end) for every client's round."""
    seen, plain = [], LocalTraining.run

    def spy(self, broadcast, private, rows, *rest):
        result = plain(self, broadcast, private, rows, *rest)
        seen.append((broadcast | private, rows, result.shared | result.private))
        return result

    monkeypatch.setattr(LocalTraining, "run", spy)
    return seen


def test_local_only_clients_never_see_each_others_models(lab, rounds):
    run = lab.train("aggregator=local")
    for client in range(3):
        torch.testing.assert_close(rounds[3 + client][0], rounds[client][2], rtol=0, atol=0)
        assert torch.equal(
            run.weights[f"client/{client}/classifier.bias"], rounds[3 + client][2]["classifier.bias"]
        )
    assert all(name.startswith("client/") for name in run.weights)
    assert run.results["communicated_values"] == 0


def test_centralised_trains_one_model_on_the_clients_completed_rows(lab, rounds):
    words = ["missing={client_ratios: [0.5, 0, 1]}", "completion.image=retrieval", "partition=shards"]
    words += ["method={name: toys:Linear, private_bias: true}"]
    federated = lab.train(*words, output="federated")
    pooled = sorted(row.fingerprint for _, rows, _ in rounds[:3] for row in rows)
    rounds.clear()
    central = lab.train(*words, "aggregator=centralised", "federation.participation=0.3")
    assert [sorted(row.fingerprint for row in rows) for _, rows, _ in rounds] == [pooled] * 2
    torch.testing.assert_close(central.weights, rounds[-1][2], rtol=0, atol=0, check_device=False)
    assert central.results["fingerprints"] == federated.results["fingerprints"]
    assert central.results["communicated_values"] == 0


def test_warm_up_then_linear_decay():
    schedule = build("schedule", Optim(schedule={"name": "warmup_linear", "warmup": 0.2}).schedule)
    assert [schedule.factor(number, 10) for number in (1, 2, 3, 7, 10)] == [0.5, 1, 1, 0.5, 0.125]
