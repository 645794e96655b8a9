import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from surveys import noisy_survey, save, with_test_labels_permuted, words_for

import fedmm
from fedmm.data.federated import FederatedData
from fedmm.data.objectives import objective_for
from fedmm.data.rows import Row
from fedmm.evaluation.calibration import Losses, losses_at_each_scale

pytestmark = pytest.mark.usefixtures("no_pages")


def fitted(logits, rows, objective):
    losses = losses_at_each_scale(torch.tensor(logits).float(), rows, objective)
    total = Losses()
    for part in losses.split(700):
        total += Losses(part.sum(0).tolist(), len(part), len(part))
    return total.best_scale()


@pytest.mark.parametrize("distortion", [0.03, 1, 7, 200])
def test_the_scale_is_the_likeliest(distortion):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 5))
    labels = [rng.choice(5, p=own) for own in softmax(logits, 1)]
    rows = [Row(str(n), label) for n, label in enumerate(labels)]
    best = minimize_scalar(
        lambda scale: -log_softmax(scale * logits, 1)[range(3000), labels].sum(), (0.5, 2)
    ).x
    assert fitted(distortion * logits, rows, objective_for(5, False)) == pytest.approx(
        best / distortion, rel=0.02
    )


def test_several_labels_share_a_scale():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 4))
    sets = [tuple(np.flatnonzero(own).tolist()) for own in rng.random(logits.shape) < expit(logits)]
    rows = [Row(str(n), 0, labels=own) for n, own in enumerate(sets)]
    assert fitted(5 * logits, rows, objective_for(4, True)) == pytest.approx(0.2, rel=0.05)


def test_a_few_rows_that_are_all_right_do_not_make_a_model_certain():
    rows = [Row(str(n), 0) for n in range(10)]
    assert 1 < fitted(np.tile([2.0, 0.0], (10, 1)), rows, objective_for(2, False)) < 2.5


def test_each_pattern_is_calibrated_on_validation_rows_alone_and_predictions_follow(lab):
    records = noisy_survey(lab.folder, 150)
    words = [*words_for(save(lab.folder / "rows.csv", records)), "method=toys:Boastful"]
    raw, run = lab.train(*words, "calibrate=false", output="raw").results, lab.train(*words).results
    scales = {pattern: own["scale"] for pattern, own in run["calibration"].items()}
    assert raw["calibration"] is None and scales.keys() == {"complete", "masked_image", "masked_text"}
    for prefix in ("", "image_only_", "text_only_"):
        assert run["metrics"][f"{prefix}accuracy"] == raw["metrics"][f"{prefix}accuracy"]
    assert run["metrics"]["text_only_calibration_error"] < raw["metrics"]["text_only_calibration_error"] - 0.1

    for pattern, given in (
        ("masked_image", {"text": "red"}),
        ("masked_text", {"image": lab.folder / "0.png"}),
    ):
        saved = fedmm.load(lab.folder / "raw")._saved
        row = saved.imputation.complete(saved_rows(given), ()).completion.after.test
        expected = (scales[pattern] * saved.logits(row)).softmax(-1)[0].tolist()
        assert [*fedmm.load(lab.folder / "run").predict(**given).probabilities.values()] == pytest.approx(
            expected, abs=1e-4
        )

    save(lab.folder / "rows.csv", with_test_labels_permuted(records))
    permuted = lab.train(*words, output="permuted").results
    assert permuted["calibration"] == run["calibration"]
    assert permuted["metrics"]["accuracy"] < run["metrics"]["accuracy"] - 0.3


def saved_rows(given):
    picture = given.get("image") and fedmm.Picture.from_file(given["image"])
    return FederatedData([], [], [], [Row.of("given", picture, filter(None, [given.get("text")]))])


def test_filled_rows_are_a_pattern_of_their_own(lab):
    run = lab.train("data.val_fraction=0.4", "missing.test_ratio=0.6", *lab.scribe())
    rows = {pattern: own["rows"] for pattern, own in run.results["calibration"].items()}
    assert rows == {"complete": 4, "filled_text": 3, "masked_image": 7, "masked_text": 7}
