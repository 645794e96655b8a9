import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn.functional import cross_entropy, normalize

from fedmm.assembly.saved_run import SavedRun
from fedmm.baselines.multimodal.calibration import OCTAVES, STRENGTHS, best_multiples, tune
from fedmm.baselines.multimodal.discriminant import Gaussians, Moments
from fedmm.data.images.transforms import View

pytestmark = pytest.mark.usefixtures("no_pages")
MANY = ["method=gaussian", "data={classes: 4, rows_per_class: 35}", "missing.ratio=0.6"]
PLAIN = "method={name: gaussian, calibration: none, shrinkage: 0.3, priors: equal}"


def features_of(lab, modality, rows, *overrides, items=None):
    """A `[variants, width]` array for each row."""
    encoder = lab.encoders("method=gaussian", *overrides).summaries(modality)
    items = items or (lambda row: [View(row.picture)] if modality == "image" else row.texts)
    encoder.prepare(item for row in rows for item in items(row))
    return [normalize(encoder.collate(items(row)).summary.cpu().double()).numpy() for row in rows]


def centred(values):
    return values - values.mean(-1, keepdims=True)


@pytest.mark.parametrize("clients", [1, 100])
def test_it_is_scikit_learns_discriminant_of_the_pooled_rows(lab, clients):
    run = lab.train(*MANY, PLAIN, f"federation.clients={clients}")
    data = lab.complete(*MANY, PLAIN).after
    rows = [row for row in data.train if row.is_available("image")]
    oracle = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3)
    oracle.fit(np.concatenate(features_of(lab, "image", rows)), [row.label for row in rows])
    expected = oracle.decision_function(np.concatenate(features_of(lab, "image", data.test)))
    expected = (expected - np.log(oracle.priors_)) * (len(rows) - 4) / len(rows)  # it divides by all the rows

    pictures = [row.without("text") for row in data.test]
    answers = SavedRun(run.folder).predict(pictures)
    assert [answer.label for answer in answers] == [data.class_names[n] for n in expected.argmax(1)]
    logits = SavedRun(run.folder).logits([row.without("text") for row in data.test])
    np.testing.assert_allclose(centred(logits.numpy()), centred(expected), atol=2e-3)
    assert run.results["rounds"] == 1


def test_the_tuned_fit_is_the_same_under_any_partition(lab):
    alone = lab.train(*MANY, "federation.clients=1")
    for number, words in enumerate(
        [["federation.clients=100"], ["partition=shards", "federation.clients=4"]]
    ):
        run = lab.train(*MANY, *words, output=str(number))
        torch.testing.assert_close(run.weights, alone.weights, rtol=1e-3, atol=1e-4)
        assert run.results["metrics"] == pytest.approx(alone.results["metrics"], abs=2e-4)


@pytest.mark.parametrize("modality", ["image", "text"])
def test_a_row_counts_once_and_all_its_views_or_captions_are_used(lab, modality):
    words = (*MANY, PLAIN, "encoders.views=3", "data.rows_per_class=8")
    weights, data = lab.train(*words).weights, lab.complete(*words).after
    rows = [row for row in data.train if row.is_available(modality)]
    views = (lambda row: [View(row.picture, n) for n in range(3)]) if modality == "image" else None
    variants, labels = features_of(lab, modality, rows, items=views), np.array([row.label for row in rows])
    means = np.stack(
        [np.mean([v.mean(0) for v, y in zip(variants, labels, strict=True) if y == n], 0) for n in range(4)]
    )
    residuals = np.concatenate([own - means[label] for own, label in zip(variants, labels, strict=True)])
    covariance = residuals.T @ residuals
    shrunk = 0.7 * covariance + 0.3 * np.trace(covariance) / 16 * np.eye(16)
    expected, found = (
        centred(np.linalg.solve(shrunk, means.T)),
        centred(weights[f"{modality}.weight"].T.numpy()),
    )
    np.testing.assert_allclose(found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=1e-4)


def test_the_traffic_is_what_was_sent_and_a_symmetric_matrix_goes_once(lab):
    words = ("method=gaussian", "missing.image_only_clients=1")
    results = lab.train(*words, "method.calibration=sums").results
    sums = 3 + 3 * 16 + 16 * 17 // 2 + 2
    assert (
        results["communicated_values"] == 3 * (results["trained_values"] + 3) + 6 * sums
    )  # zeros for the texts that one lacks
    twice = lab.train(*words, output="twice").results["communicated_values"]
    assert twice == results["communicated_values"] + 3 * (results["trained_values"] + 9 + 9 + 81)


def clusters(rows, classes=6, width=40, noise=0.45, seed=0):
    generator = torch.Generator().manual_seed(seed)
    means = normalize(torch.randn(classes, width, generator=torch.Generator().manual_seed(9)).double())
    labels = torch.arange(rows) % classes
    scales = noise * torch.linspace(0.3, 1.7, width)
    return normalize(means[labels] + scales * torch.randn(rows, width, generator=generator)), labels


def gaussians_of(features, labels, classes=6):
    return Gaussians(Moments.of(features, torch.arange(len(labels)), labels, classes))


def test_left_out_logits_are_near_those_of_a_refit_without_the_row():
    features, labels = clusters(120)
    fitted = gaussians_of(features, labels).discriminant(40)
    refits = []
    for row in range(len(labels)):
        others = torch.arange(len(labels)) != row
        refits.append(gaussians_of(features[others], labels[others]).discriminant(40).logits(features[row]))
    expected = centred(torch.stack(refits))
    errors = [
        (centred(each) - expected).std()
        for each in (fitted.left_out(features, labels), fitted.logits(features))
    ]
    assert errors[0] < errors[1] / 4


def test_tuning_from_sums_alone_makes_it_about_as_sure_as_it_is_right():
    gaussians, (features, labels) = gaussians_of(*clusters(48)), clusters(3000, seed=1)
    strength, scale, _ = tune(gaussians, [40 * each for each in STRENGTHS], None)
    tuned, plain = (
        gaussians.discriminant(strength, scale).logits(features),
        gaussians.discriminant(40).logits(features),
    )
    tuned_gap, plain_gap = (
        abs(logits.softmax(1).amax(1).mean() - (logits.argmax(1) == labels).double().mean())
        for logits in (tuned, plain)
    )
    assert tuned_gap < 0.1 < 0.2 < plain_gap
    assert cross_entropy(tuned, labels) < cross_entropy(plain, labels)


def test_many_rows_choose_the_multiples_and_none_leave_them():
    bowl = 500 * (OCTAVES.double() + 1.3) ** 2
    assert best_multiples(bowl, torch.ones(1)).log2().item() == pytest.approx(-1.3, abs=0.05)
    pair = best_multiples(bowl[:, None] + 500 * (OCTAVES - 0.2) ** 2, torch.ones(2))
    assert pair.log2().tolist() == pytest.approx([-1.3, 0.2], abs=0.05)
    assert best_multiples(torch.zeros(9).double(), torch.tensor([0.7])).item() == pytest.approx(0.7, abs=0.01)


COLOURS = "data={name: 'fedmm.testing.colours:Colours', test_fraction: 0.25}"


def test_a_class_that_one_modality_never_saw_is_found_by_the_other(lab):
    words = (
        "method=gaussian",
        COLOURS,
        "partition=shards",
        "missing={image_only_clients: 1, text_only_clients: 1}",
    )
    run = lab.train(*words)
    assert [int((run.weights[f"{each}.counts"] > 0).sum()) for each in ("image", "text")] == [2, 2]
    saved, unseen = SavedRun(run.folder), int(run.weights["image.counts"].argmin())
    rows = lab.complete(*words).after.test
    answers = saved.predict([row.without("text") for row in rows])
    name = run.results["classes"][unseen]
    assert [answer.probabilities[name] for answer in answers] == pytest.approx([1 / 3] * 6)
    assert run.results["metrics"]["accuracy"] >= 4 / 6
    assert saved.predict([row.without("image") for row in rows if row.label == unseen])[0].label == name


def test_zero_shot_logits_score_a_class_with_no_rows(lab):
    words = (COLOURS, "data.class_names=[red, green, blue, pink]")
    run = lab.train(*words, "method={name: gaussian, zero_shot: true}")
    zero_shot = lab.train(*words, "method={name: zeroshot, template: coop}", output="zeroshot")
    assert zero_shot.results["features"]["clip"]["encoded"] == 0
    absent = run.results["classes"][int(run.weights["image.counts"].argmin())]
    rows = [row.without("text") for row in lab.complete(*words).after.test]
    ours, theirs = (
        [each.probabilities[absent] for each in SavedRun(one.folder).predict(rows)]
        for one in (run, zero_shot)
    )
    assert run.weights["image.counts"].min() == 0 and ours == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize("shots", [1, 2])
def test_it_learns_from_very_few_rows(lab, shots):
    run = lab.train("method=gaussian", COLOURS, f"data.shots={shots}")
    assert run.results["metrics"]["image_only_accuracy"] == 1


def test_every_client_can_fit_alone(lab):
    run = lab.train("method=gaussian", COLOURS, "aggregator=local", "data.shots_per_client=2")
    assert run.results["communicated_values"] == 0 and run.results["metrics"]["accuracy"] == 1
    assert not torch.equal(run.weights["client/0/image.weight"], run.weights["client/1/image.weight"])


def test_every_client_takes_part_in_the_only_round(lab, no_pages):
    assert lab.train("method=gaussian", "federation.participation=0.3").rounds[0]["clients"] == [0, 1, 2]


def test_in_one_message_a_single_client_is_calibrated_as_in_two(lab):
    words = "method=gaussian", "federation.clients=1", "missing.ratio=0.3", "data.rows_per_class=12"
    one, two, neither = (
        lab.train(*words, f"method.calibration={way}", output=way).weights
        for way in ("own_rows", "rows", "sums")
    )
    torch.testing.assert_close(one, two)
    assert not one["image.trust"].allclose(neither["image.trust"], rtol=0.05)
