from collections import Counter

import pytest
import torch
from gaps import gap_of

from fedmm.encoders.feed import with_dropout
from fedmm.federation.training import LocalTraining
from fedmm.method import modality_shares
from fedmm.utils.hashing import rng_for

pytestmark = pytest.mark.usefixtures("no_pages")


def test_only_rows_with_both_lose_one_and_by_the_given_chance(lab):
    rows = lab.complete("missing.ratio=0.5").after.train * 200
    seen = with_dropout(rows, 0.4, rng_for(0))
    assert all(new is old for new, old in zip(seen, rows, strict=True) if old.missing())
    changed = Counter(gap_of(new) for new, old in zip(seen, rows, strict=True) if not old.missing())
    assert [changed[gap] / 2400 for gap in ("image", "text", None)] == pytest.approx(
        [0.2, 0.2, 0.6], abs=0.03
    )


def test_each_epoch_draws_anew_and_a_run_repeats(lab, monkeypatch):
    epochs, steps = [], LocalTraining.steps

    def watched(self, rows, seed):
        plan = steps(self, rows, seed)
        draws = [(draw.row.id, gap_of(draw.row)) for step in plan for batch in step for draw in batch]
        epochs.extend([dict(draws[: len(rows)]), dict(draws[len(rows) :])])
        return plan

    words = ("missing.dropout=0.6", "federation={clients: 1, local_epochs: 2}")
    first = lab.train(*words)
    monkeypatch.setattr(LocalTraining, "steps", watched)
    torch.testing.assert_close(lab.train(*words, output="again").weights, first.weights, rtol=0, atol=0)
    assert len({frozenset(epoch.items()) for epoch in epochs}) == 4
    assert first.results["missing"]["complete"] == 24


@pytest.mark.parametrize("method", ["gaussian", "promptfl", "fedbert"])
def test_it_leaves_a_method_alone_that_would_only_lose_rows(lab, method):
    plain, dropped = (lab.train(f"method={method}", f"missing.dropout={p}", output=str(p)) for p in (0, 0.9))
    torch.testing.assert_close(dropped.weights, plain.weights, rtol=0, atol=0)


def test_vectorised_clients_draw_alike(lab):
    words = ("method=linear", "missing={ratio: 0.3, dropout: 0.5}")
    one, three = (lab.train(*words, f"speed.together={n}", output=str(n)) for n in (1, 3))
    torch.testing.assert_close(one.weights, three.weights)


def test_a_missing_aware_prompt_that_only_dropout_trains_is_kept(lab):
    words = ("method=missing_prompts", "federation.rounds=1")
    untrained = lab.method(*words)[0].prompts["no_image"].cpu()
    assert torch.equal(lab.train(*words).weights["prompts.no_image"], untrained)
    assert not torch.equal(
        lab.train(*words, "missing.dropout=0.5", output="b").weights["prompts.no_image"], untrained
    )


@pytest.mark.parametrize(
    "method", ["linear", "fedmvp", "fedclip", "fedvilt", "mmfed", "lora", "prefix_tuning"]
)
@pytest.mark.parametrize("modality", ["image", "text"])
def test_a_tensor_said_to_need_a_modality_learns_nothing_without_it(lab, method, modality):
    model, batch = lab.method(f"method={method}")
    model.backward(model.loss(batch.masking(modality)))
    rows = [row.without(modality) for row in lab.complete().after.train]
    idle = {name for name, share in modality_shares(model, rows).items() if not share}
    learning = {
        name for name, value in model.trained().items() if value.grad is not None and value.grad.any()
    }
    assert not idle & learning and (idle or (method, modality) == ("fedvilt", "text"))


@pytest.mark.parametrize(
    ("words", "name"),
    [(["method=linear"], "heads.image.weight"), (["federation.by_modality=true"], "embed_image.weight")],
)
def test_a_site_without_pictures_does_not_dilute_the_others(lab, words, name):
    words = (*words, "missing.text_only_clients=1", "federation={clients: 2, rounds: 1}")
    joined, alone = lab.train(*words).weights, lab.train(*words, "aggregator=local", output="alone").weights
    assert [torch.equal(joined[name], alone[f"client/{client}/{name}"]) for client in (0, 1)].count(True) == 1
