"""A method's own thresholds decide the labels, and change nothing else."""

import pytest
import torch
from scored import MadeUp
from sklearn import metrics
from surveys import noisy_survey, reopen, save, words_for

import fedmm
from fedmm.commands.predict import predict_table
from fedmm.evaluation.statistics import Request
from fedmm.method import BaseMethod
from fedmm.utils.errors import UserError


@pytest.mark.parametrize("audience", ["owner", "others"])
@pytest.mark.parametrize("scales", [{}, {"complete": 3.0}])
def test_decisions_follow_them_however_the_model_is_calibrated(audience, scales):
    sites = MadeUp(4, True)

    def record():
        return sites.scoring.in_detail(lambda request: sites.added(request, audience), scales, False).record

    plain, sites.thresholds = record(), torch.tensor([0.1, 0.3, 0.8, 1])
    found, test = record(), sites.is_test
    truth, said = sites.holds[test], (sites.logits.sigmoid() > sites.thresholds).numpy()[test]
    how = {"sample_weight": sites.weights[test]}
    assert [found["metrics"][name] for name in ("accuracy", "macro_f1", "micro_f1")] == pytest.approx(
        [
            metrics.accuracy_score(truth, said, **how),
            *(metrics.f1_score(truth, said, average=kind, **how) for kind in ("macro", "micro")),
        ]
    )
    assert (plain["answers"]["never_predicted"], found["answers"]["never_predicted"]) == (0, 1)
    assert all(found["metrics"][name] == plain["metrics"][name] for name in ("auroc", "calibration_error"))
    assert found["by_pattern"]["all"]["reliability"] == plain["by_pattern"]["all"]["reliability"]


@pytest.mark.parametrize("thresholds", [[0.5], [0.5, -2, 0.5], [0.5, torch.nan, 0.5]])
def test_impossible_ones_are_refused(thresholds):
    sites = MadeUp(3, True)
    sites.thresholds = torch.tensor(thresholds)
    with pytest.raises(UserError, match="one from 0 to 1 for each of 3 classes"):
        sites.added(Request())


def test_a_saved_run_predicts_by_them(lab, monkeypatch, no_pages):
    monkeypatch.setattr(BaseMethod, "thresholds", lambda self: torch.tensor([0.0, 1, 0]))
    records = noisy_survey(lab.folder)
    table = save(lab.folder / "rows.csv", [each | {"label": f"{each['label']}|red"} for each in records])
    words = words_for(table, "data.label_separator=|", "method={name: linear, cuts: half}")
    run = lab.train(*words, "federation.rounds=1")
    first, _, last = names = run.results["classes"]
    assert [run.results["by_class"][name]["recall"] for name in names] == [1, 0, 1]
    answer = fedmm.load(run.folder).predict(text="red")
    a, b, c = answer.probabilities.values()
    assert answer.labels == (first, last) and answer.probability == pytest.approx(a * (1 - b) * c, abs=1e-6)
    predict_table(run.folder, table, lab.folder / "out.csv")
    assert {row["prediction"] for row in reopen(lab.folder / "out.csv")} == {answer.label}
