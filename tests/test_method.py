"""A method may replace the client's work and the server's step, and send other tensors than it receives."""

import pytest
import torch
from toys import Linear, NearestMean

from fedmm.data.images.transforms import View
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
CLOSED_FORM = ["method=toys:NearestMean", "data=toys:Colours", "missing.ratio=0.3"]


def image_means(lab, rows):
    encoder = lab.encoders().image
    encoder.prepare(View(row.picture) for row in rows if row.image)
    groups = ([row for row in rows if row.label == label and row.is_available("image")] for label in range(3))
    features = ([encoder.lookup(View(row.picture))[0] for row in group] for group in groups)
    return torch.stack([torch.stack(own).mean(0) if own else torch.zeros(16) for own in features])


@pytest.mark.parametrize(
    "words",
    [
        ["federation.clients=1"],
        ["federation.clients=7", "partition=shards", "aggregator.weights=equal"],
        ["aggregator=centralised"],
        ["aggregator=fedadam"],
        ["aggregator={name: cka, probe_size: 3}"],
    ],
    ids=" ".join,
)
def test_sums_give_the_pooled_fit_in_one_round_however_it_is_run(lab, words):
    run = lab.train(*CLOSED_FORM, *words)
    expected = image_means(lab, lab.complete(*CLOSED_FORM).after.train)
    torch.testing.assert_close(run.weights["means"][0], expected, rtol=1e-4, atol=1e-5)
    assert (run.results["rounds"], run.results["metrics"]["accuracy"]) == (1, 1)


def test_the_traffic_is_what_was_sent(lab):
    down, up = 2 * 3 * 16, 2 * 3 * (16 + 1)
    assert lab.train(*CLOSED_FORM).results["communicated_values"] == 3 * (down + up)


def test_a_client_that_is_alone_takes_the_servers_step_on_its_own_sums(lab):
    run = lab.train(*CLOSED_FORM, "aggregator=local")
    for client, rows in enumerate(lab.complete(*CLOSED_FORM).after.clients):
        torch.testing.assert_close(
            run.weights[f"client/{client}/means"][0], image_means(lab, rows), rtol=1e-4, atol=1e-5
        )
    assert run.results["communicated_values"] == 0


def test_tensors_that_only_some_clients_send_reach_the_server_beside_the_average(lab, monkeypatch):
    words, seen = ["method={name: toys:Linear, private_bias: true}"], []
    plain = lab.train(*words, output="plain")

    def client_update(self, work):
        work.train()
        return self.trained() | {f"from/{work.context.client}": torch.tensor([work.context.round])}

    monkeypatch.setattr(Linear, "client_update", client_update)
    monkeypatch.setattr(
        Linear, "server_update", lambda _, model, sums, context: seen.append((model, sums)) or {}
    )
    torch.testing.assert_close(lab.train(*words).weights, plain.weights, rtol=0, atol=0)
    assert [(set(model), {name: each.item() for name, each in sums.items()}) for model, sums in seen] == [
        ({"head.weight"}, {f"from/{client}": number for client in range(3)}) for number in (1, 2)
    ]


def test_the_context_comes_with_every_piece_of_work(lab, monkeypatch):
    told = []
    monkeypatch.setattr(Linear, "enter_round", lambda _, context: told.append(context))
    run = lab.train("method=toys:Linear", "optim.schedule=cosine", "federation.clients=2")
    assert [(each.round, each.rounds, each.client) for each in told] == [
        (number, 2, client) for number in (1, 2) for client in (0, 1, None)
    ]
    assert [each.lr for each in told[::3]] == run.column("lr") == pytest.approx([0.003, 0.0015])
    assert len({each.seed for each in told if each.client is not None}) == 4


@pytest.mark.parametrize(
    ("hook", "returned"),
    [
        ("client_update", None),
        ("server_update", {"sums": torch.zeros(1)}),
        ("server_update", {"means": torch.zeros(1)}),
    ],
)
def test_a_hooks_mistake_is_named(lab, monkeypatch, hook, returned):
    monkeypatch.setattr(NearestMean, hook, lambda *_: returned)
    with pytest.raises(UserError, match=f"`{hook}` must return a dict"):
        lab.train(*CLOSED_FORM)
