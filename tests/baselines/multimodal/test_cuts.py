"""With several labels a row, `gaussian` and `linear` fit a cut for each."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, precision_recall_curve
from surveys import noisy_survey, save, words_for
from wires import Wires

import fedmm
from fedmm.baselines.multimodal.cuts import Sides, fitted_cuts
from fedmm.baselines.multimodal.gaussian import Gaussian
from fedmm.baselines.multimodal.linear import Linear
from fedmm.data.objectives import MultiLabel
from fedmm.data.rows import MODALITIES
from fedmm.encoders.inputs import Batch, Variants
from fedmm.method import RoundContext
from fedmm.method.tensors import read_from, write_to

pytestmark = pytest.mark.usefixtures("no_pages")
SHARES, WIDTH = torch.tensor([0.04, 0.1, 0.5, 0.9, 0]), 12
APART = torch.tensor([1.2, 1, 3, 3, 0])  # in deviations, in each modality


def best_f1(has, scores):
    precision, recall, _ = precision_recall_curve(has, scores)
    return (2 * precision * recall / (precision + recall + 1e-12)).max()


def test_a_cut_has_the_best_f1_on_drawn_rows_whatever_the_scores_scale():
    shares = torch.tensor([0.03, 0.2, 0.7]).double()
    sides = Sides(*torch.tensor([[-4, 1, -0.2], [-1, 6, 0.1], [4, 3, 0.01]]).double())
    rng, cuts = np.random.default_rng(0), fitted_cuts(0.5, shares, sides).logit() - 0.5
    for share, lacking, having, variance, cut in torch.stack([shares, *sides, cuts], 1).tolist():
        has = rng.random(30_000) < share
        scores = rng.normal(np.where(has, having, lacking), variance**0.5)
        assert f1_score(has, scores > cut) == pytest.approx(best_f1(has, scores), abs=0.015)


def test_a_label_that_the_score_says_nothing_of_is_not_given_to_every_row():
    sides = Sides(torch.zeros(2).double(), torch.zeros(2).double(), torch.tensor([1, 0]).double())
    noisy, constant = fitted_cuts(0, torch.full((2,), 0.02), sides)
    assert 0.04 < torch.special.ndtr(-noisy.logit()) <= 0.06 and constant == 0.5


class Drawn:
    """Stands in for one modality's encoders."""

    kind = "text"

    def __init__(self, name, encoders):
        self.name, self.width, self.blocks, self.inputs, self.encoders = (
            name,
            WIDTH,
            [slice(0, WIDTH)],
            [],
            [],
        )

    def of(self, batch):
        return batch.inputs[self.name]

    def present(self, batch):
        return batch.present[self.name]

    def variants(self, work):
        (batch,) = work.batches()
        yield Variants(self.of(batch).double(), torch.arange(len(batch)), batch.labels)


def drawn(rows, seed, shown=MODALITIES):
    draw = torch.Generator().manual_seed(seed)
    labels = (torch.rand(rows, len(SHARES), generator=draw) < SHARES).float()
    means = (labels * APART) @ torch.eye(len(SHARES), WIDTH)
    inputs = {name: (means + torch.randn(rows, WIDTH, generator=draw)) / 8 for name in MODALITIES}
    present = {name: torch.full((rows,), name in shown) for name in MODALITIES}
    return Batch(inputs, labels, present, MultiLabel(len(SHARES)))


def fitted(kind, batch):
    task = SimpleNamespace(
        class_names=list("abcde"), modalities=MODALITIES, objective=batch.objective, templates={"coop": "{}"}
    )
    task.row_privacy, task.stand_ins, task.has_records, task.fits_cuts = False, False, False, True
    task.fits_familiarity = False
    method = kind.for_task(task)(kind.Options(name="any"), task)
    for _ in range(100 * method.takes_steps):
        heads = list(method.heads.parameters())
        for value, slope in zip(heads, torch.autograd.grad(batch.loss(method(batch)), heads), strict=True):
            value.data -= 2 * slope
    context = RoundContext(1, 1, 0, 0, exchange=int(method.takes_steps))
    labels = batch.labels.nonzero()[:, 1].tolist()
    work = SimpleNamespace(context=context, labels=labels, rows=len(batch), batches=lambda: [batch])
    sums, model = method.client_update(work), read_from(method, method.trained())
    assert {name: own.shape for name, own in sums.items()} == method.sum_shapes(model, context)
    write_to(method, model | method.server_update(model, {k: v.double() for k, v in sums.items()}, context))
    return method


@pytest.mark.parametrize(("kind", "encoders"), [(Gaussian, 1), (Gaussian, 2), (Linear, 1)])
def test_on_new_rows_each_label_is_near_its_best_f1_with_either_modality_too(monkeypatch, kind, encoders):
    features = {name: Drawn(name, encoders) for name in MODALITIES}
    for module in ("linear", "gaussian_multi_label"):
        monkeypatch.setattr(f"fedmm.baselines.multimodal.{module}.features_for", lambda _: features)
    method = fitted(kind, drawn(1500, seed=0))
    for cuts, shown in zip(method.thresholds(), [MODALITIES, ["image"], ["text"]], strict=True):
        test = drawn(4000, 1, shown)
        chances = method(test).detach().sigmoid()
        for label in range(4):
            has, own = test.labels[:, label], chances[:, label]
            assert f1_score(has, own > cuts[label]) > best_f1(has, own) - 0.05, (shown, label)
        assert cuts[4] == 0.5


@pytest.fixture
def words(lab):
    """Some rows have no text."""
    records = [
        each | {"text": each["text"] * (n % 4 > 0)} for n, each in enumerate(noisy_survey(lab.folder, 54))
    ]
    table = save(lab.folder / "rows.csv", records)
    return words_for(table, "data.label_separator=|", "method=linear", "federation.rounds=2")


def test_fitting_them_leaves_the_weights_alone_and_a_row_is_judged_by_its_own_line(lab, words):
    words.append("aggregator=fedavgm")  # whose momentum would go on moving the model
    run, plain = lab.train(*words), lab.train(*words, "method.cuts=half", output="plain")
    cuts = (weights := dict(run.weights)).pop("cuts")
    torch.testing.assert_close(weights, plain.weights)
    assert (cuts != 0.5).all()
    saved, picture = fedmm.load(run.folder), lab.folder / "0.png"
    for line, scale, given in [
        (0, "complete", {"image": picture, "text": "red"}),
        (1, "masked_text", {"image": picture}),
        (2, "masked_image", {"text": "red"}),
    ]:
        answer = saved.predict(**given)
        logits = torch.tensor([*answer.probabilities.values()]).double().logit()
        said = logits / run.results["calibration"][scale]["scale"] > cuts[line].logit()
        assert [name in answer.labels for name in answer.probabilities] == said.tolist()


@pytest.mark.parametrize("change", ["aggregator=local", "scenario=personalised"])
def test_a_clients_own_model_has_its_own(lab, words, change):
    weights = lab.train(*words, change).weights
    assert (weights["client/0/cuts"] != 0.5).any() and not weights["client/0/cuts"].equal(
        weights["client/1/cuts"]
    )


def test_stand_ins_have_them_too(lab, words):
    run = lab.train(*words, f"encoders.image={lab.tiny['clip']}", "completion.stand_ins=true")
    assert run.results["stand_ins"] and (run.weights["cuts"] != 0.5).any()


def test_client_privacy_sends_no_sums_for_them(lab, words):
    assert "cuts" not in lab.train(*words, "privacy={epsilon: 8, unit: client}").weights


@pytest.mark.soak
def test_real_sites_fit_the_simulations_under_masks(lab, monkeypatch):
    data = {"name": "table", "class_names": ["blue", "green", "red"], "label_separator": "|"}
    wires = Wires(lab, monkeypatch, True, method="linear", data=data, federation={"rounds": 1})
    wires.coordinate()
    cuts = wires.sites.outcome("Alta")[0]["cuts"]
    assert (cuts != 0.5).all()
    torch.testing.assert_close(cuts, wires.sites.simulated().weights["cuts"], atol=1e-3, rtol=0)
