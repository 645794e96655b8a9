import weakref

import numpy as np
import pytest
import torch
from lab import serve
from scipy.stats import ortho_group

from fedmm.config.files import validate
from fedmm.federation.aggregators.cka import graph_weights, similarity
from fedmm.federation.messages import Update
from fedmm.federation.probe import describe
from fedmm.federation.sampling import sample_clients
from fedmm.federation.state import State
from fedmm.options import build
from fedmm.utils.errors import UserError


@pytest.fixture
def features():
    generator = torch.Generator().manual_seed(0)
    common = torch.randn(12, 6, generator=generator)
    return torch.stack(
        [common + noise * torch.randn(12, 6, generator=generator) for noise in (0.1, 0.2, 0.5, 9)]
    )


def aggregate(updates, represent=None, **options):
    return serve(State({"w": torch.tensor([7.0])}), updates, represent, **options)["w"].item()


def test_fedavg_exact_numbers():
    updates = [Update(0, 1, {"w": torch.tensor([0.0])}), Update(1, 3, {"w": torch.tensor([4.0])})]
    assert aggregate(updates, name="fedavg") == 3
    assert aggregate(updates, name="fedavg", weights="equal") == 2


@pytest.mark.parametrize("name", ["fedavg", "cka"])
def test_a_round_with_no_update_keeps_the_model(name):
    assert aggregate([], name=name) == 7


def test_fedavg_lets_go_of_each_update():
    alive, most = weakref.WeakSet(), []

    def updates():
        for client in range(50):
            alive.add(tensor := torch.tensor([1.0]))
            most.append(len(alive))
            yield Update(client, 1, {"w": tensor})

    aggregate(updates(), name="fedavg")
    assert max(most) <= 2


def cka_by_hsic(first, second):
    centring = np.eye(len(first)) - 1 / len(first)
    k, m = (rows @ rows.T / np.outer(*[np.linalg.norm(rows, axis=1)] * 2) for rows in (first, second))

    def hsic(a, b):
        return np.trace(a @ centring @ b @ centring)

    return hsic(k, m) / np.sqrt(hsic(k, k) * hsic(m, m))


def test_cka_is_normalised_hsic_and_weights_the_average(features):
    rows = features.double().numpy()
    expected = np.array([[cka_by_hsic(first, second) for second in rows] for first in rows])
    np.testing.assert_allclose(similarity(features), expected, atol=1e-12)
    weights = expected.sum(1) / expected.sum()
    assert weights.argmin() == 3
    updates = [Update(k, 100**k, {"w": torch.tensor([float(k)])}) for k in (2, 0, 3, 1)]  # rows play no part
    result = aggregate(updates, lambda tensors: features[int(tensors["w"])], name="cka")
    assert result == pytest.approx(weights @ np.arange(4))


def test_cka_ignores_rotation_and_scale(features):
    moved = features.double()
    moved[1] = 5 * moved[1] @ torch.from_numpy(ortho_group.rvs(6, random_state=0))
    torch.testing.assert_close(similarity(moved), similarity(features))


def test_cka_weights_are_equal_when_nothing_tells_clients_apart(features):
    constant = torch.cat([features[:2], features[2, 0].expand(1, 12, 6)])
    for case in (features[2:], features[:1].repeat(3, 1, 1), constant):
        assert graph_weights(case).tolist() == pytest.approx([1 / len(case)] * len(case))


def test_the_generated_probe_is_varied_and_covers_the_classes():
    texts = [row.texts[0] for row in describe(["wren", "tern", "owl"], "bird")[:64]]
    assert len(set(texts)) == 64
    assert all(
        any(f"{name}, a kind of bird" in text for text in texts[:3]) for name in ("wren", "tern", "owl")
    )


def test_clients_are_drawn_evenly():
    draws = [sample_clients(10, 0.7, 0, number) for number in range(400)]
    assert all(len(set(drawn)) == 7 for drawn in draws)
    np.testing.assert_allclose(np.bincount(np.ravel(draws)) / 400, 0.7, atol=0.07)
    assert len(sample_clients(10, 0.001, 0, 1)) == 1


def test_schedules():
    def factors(schedule, rounds):
        chosen = build("schedule", validate({"optim": {"schedule": schedule}}).optim.schedule)
        return [chosen.factor(number, rounds) for number in range(1, rounds + 1)]

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    annealing, cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 160), []
    for _ in range(160):
        cosine.append(annealing.get_last_lr()[0])
        optimizer.step()
        annealing.step()
    assert factors("cosine", 160) == pytest.approx(cosine)
    assert factors("warmup_cosine", 200) == pytest.approx([n / 10 for n in range(1, 11)] + [1] * 30 + cosine)
    assert factors("warmup_cosine", 1) == factors("constant", 1) == [1]
    with pytest.raises(UserError, match="together exceed 1"):
        factors({"warmup": 0.9}, 10)
