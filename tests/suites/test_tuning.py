"""Tuned axes, validation tables, one training for many scorings, and the comparison of sites."""

import shutil

import consortium
import pandas
import pytest
import surveys
import torch
from lab import StoredRun
from surveys import noisy_survey, save, with_test_labels_permuted, words_for

from fedmm import experiment
from fedmm.reporting.suites.report import report
from fedmm.runs import folder
from fedmm.suites.runner import compare
from fedmm.testing.lab import Killed
from fedmm.utils import storage
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages", "no_figures")
RATES = [1e-7, 0.1, 1e-6]
GRID = [
    {"method": ["toys:Linear"], "optim.lr": RATES, "seed": [0, 1]},
    {"method": ["gaussian"], "seed": [0, 1]},
]


def tuned(lab, records, output="suite"):
    compare([lab.suite(GRID, output), *words_for(save(lab.folder / "rows.csv", records)), "tune=optim.lr"])
    return pandas.read_csv(lab.folder / output / "results.csv")


def test_the_choice_goes_by_validation_and_only_it_shows_a_test_score(lab, capsys):
    runs = tuned(lab, records := noisy_survey(lab.folder))
    said, suite = capsys.readouterr().out, lab.folder / "suite"
    linear = runs[runs.method == "toys:Linear"]
    assert list(linear.validation) == [
        StoredRun(suite / run).rounds[-1]["validation"]["accuracy"] for run in linear.run
    ]
    assert linear.groupby("optim.lr").validation.mean().idxmax() == 0.1
    assert list(runs.chosen) == list(runs["optim.lr"].fillna(0.1) == 0.1)
    assert list(runs.accuracy.notna()) == list(runs.best_on_test.notna()) == list(runs.chosen)
    cells = pandas.read_csv(suite / "table.csv").set_index("method")
    assert cells["mean"].to_dict() == pytest.approx(runs.groupby("method").accuracy.mean().to_dict())
    assert said.count(": validation ") == 8 and ": test " not in said and "end of the grid" in said
    assert not any("Test, round" in log.read_text() for log in suite.glob("*/log.txt"))
    assert (suite / "report.html").read_text().count("/report.html") == 4

    permuted = tuned(lab, with_test_labels_permuted(records), "permuted")
    assert list(permuted.chosen) == list(runs.chosen) and list(permuted.validation) == list(runs.validation)
    assert permuted.accuracy.mean() < runs.accuracy.mean() - 0.2

    report(suite, ["tune=null", "split=validation", "metric=text_only_accuracy"])
    cells = pandas.read_csv(suite / "table.csv")
    assert set(cells.metric) == {"validation_text_only_accuracy"} and len(cells) == 6
    expected = [StoredRun(suite / run).results["validation"]["text_only_accuracy"] for run in runs.run[:2]]
    assert cells["mean"][0] == pytest.approx(sum(expected) / 2)

    shutil.rmtree(suite / runs.run[0])
    report(suite)
    assert "chosen while 1 candidate(s) had not finished" in (suite / "table.md").read_text()


def test_seeds_with_other_test_rows_choose_for_themselves(lab):
    """One seed's validation rows are another's test rows."""
    grid = {"optim.lr": [1e-7, 2e-7], "seed": [0, 1]}
    compare([lab.suite(grid), "method=linear", "data.val_fraction=0.3", "tune=[optim.lr]"])
    for rate, seed, score in ((1e-7, 0, 0.9), (2e-7, 0, 0.1), (1e-7, 1, 0.4), (2e-7, 1, 0.5)):
        results = storage.read_json(path := lab.folder / f"suite/optim.lr={rate},seed={seed}/results.json")
        storage.write_json(path, results | {"validation": {"accuracy": score}})
    report(lab.folder / "suite")
    assert list(pandas.read_csv(lab.folder / "suite/results.csv").chosen) == [True, False, False, True]
    assert list(pandas.read_csv(lab.folder / "suite/table.csv").seeds) == [2]


def test_every_axis_may_be_tuned(lab):
    compare([lab.suite({"optim.lr": [0.1, 1]}), "method=linear", "data.val_fraction=0.3", "tune=optim.lr"])
    assert list(pandas.read_csv(lab.folder / "suite/table.csv").method) == ["linear"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune=optim.lr"], "no validation rows"),
        (["report.split=validation"], "no validation rows"),
        (["tune=optim.rl"], "Did you mean 'optim.lr'"),
        (
            ["grid.federation.clients=[2,3]", "tune=federation.clients", "scenario=personalised"],
            "changes the validation",
        ),
        (["tune=seed"], "seed cannot be tuned"),
        (["tune=missing.test_ratio"], "changes the validation rows"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_run(lab, words, message):
    with pytest.raises(UserError, match=message):
        compare([lab.suite({"optim.lr": [0.1, 1], "missing.test_ratio": [0, 0.5], "seed": [0]}), *words])
    assert not (lab.folder / "suite").exists()


def assert_same_run(ours, alone):
    torch.testing.assert_close(ours.weights, alone.weights, rtol=0, atol=0)
    assert [each | {"seconds": 0} for each in ours.rounds] == [each | {"seconds": 0} for each in alone.rounds]
    assert ours.results["fingerprints"] == alone.results["fingerprints"]


@pytest.fixture
def trainings(monkeypatch):
    begun, plain = [], experiment.simulate
    monkeypatch.setattr(
        experiment, "simulate", lambda config, *rest: begun.append(config) or plain(config, *rest)
    )
    return begun


def test_three_test_ratios_train_each_model_once_and_give_the_runs_that_they_would_alone(lab, trainings):
    methods, words = (
        ["linear", "fedotp"],
        ["missing.ratio=0.3", "data.val_fraction=0.2", "scenario=personalised"],
    )
    compare([lab.suite({"method": methods, "missing.test_ratio": [0, 0.4, 0.9]}), *words])
    assert [config.method.name for config in trainings] == methods
    for method in methods:
        alone = lab.train(*words, f"method={method}", "missing.test_ratio=0.9", output=method)
        assert_same_run(StoredRun(lab.folder / f"suite/method={method},missing.test_ratio=0.9"), alone)


@pytest.mark.parametrize(("ratio", "count"), [(0, 1), (0.5, 2)])
def test_completion_is_only_a_way_to_score_if_no_training_row_has_a_gap(lab, trainings, ratio, count):
    grid = {"completion.text": ["placeholder", "drop"], "data.metric": ["accuracy", "macro_f1"]}
    compare([lab.suite(grid), "method=linear", f"missing={{ratio: {ratio}, test_ratio: 0.5}}"])
    assert len(trainings) == count
    assert (
        StoredRun(lab.folder / "suite/completion.text=drop,data.metric=macro_f1").results["headline"]
        == "macro_f1"
    )


@pytest.mark.parametrize(("write", "count"), [(3, 2), (4, 3)])
def test_runs_that_train_together_resume(lab, trainings, monkeypatch, write, count):
    """A kill between their checkpoints parts them."""
    file, writes = lab.suite({"missing.test_ratio": [0, 0.5]}), iter(range(1, 99))

    def counted(*arguments):
        if next(writes) == write:
            raise Killed
        storage.write_tensors(*arguments)

    monkeypatch.setattr(folder, "write_tensors", counted)
    with pytest.raises(Killed):
        compare([file, "method=linear"])
    compare([file, "method=linear"])
    assert len(trainings) == count
    assert_same_run(
        StoredRun(lab.folder / "suite/missing.test_ratio=0.5"),
        lab.train("method=linear", "missing.test_ratio=0.5"),
    )


def test_a_cell_that_fails_does_not_fail_those_that_train_with_it(lab):
    broken = {"name": "toys:Scribe", "log": str(lab.folder / "absent/scribe.log")}
    grid = {"fills": {"broken": {"completion": {"text": broken}}, "masked": {}}}
    with pytest.raises(UserError, match="1 of 2 runs failed"):
        compare([lab.suite(grid), "method=linear", "missing.test_ratio=0.5"])
    assert StoredRun(lab.folder / "suite/fills=masked").results["rounds"] == 2


def test_one_command_tells_each_site_whether_it_gains_by_joining(lab, tiny, monkeypatch, capsys):
    def as_held(record):
        """Oslo names the colours otherwise, and Alta trains on only one."""
        if record["client"] == "Oslo":
            return record | {"label": {"red": "green", "green": "blue", "blue": "red"}[record["label"]]}
        is_hidden = record["client"] == "Alta" and record["split"] == "train" and record["label"] != "red"
        return record | {"client": "Bergen"} if is_hidden else record

    save(lab.folder / "rows.csv", [*map(as_held, noisy_survey(lab.folder, 360))])
    monkeypatch.chdir(lab.folder)
    compare(
        [
            "rows.csv",
            f"encoders={{image: {tiny['vit']}, text: {tiny['bert']}}}",
            "cache_dir=cache",
            "aggregator={name: fedavg, weights: equal}",
            "trackers=[]",
        ]
    )
    sites = pandas.read_csv("runs/rows-joining/joining.csv").set_index("site")
    assert sites.verdict.to_dict() == {"Oslo": "loses", "Bergen": "unclear", "Alta": "gains"}
    assert "1 site(s) gain and 1 lose (Oslo)" in capsys.readouterr().out
    for way in ("alone", "federated", "pooled"):
        for site, own in (
            StoredRun(lab.folder / f"runs/rows-joining/training={way}").results["by_site"].items()
        ):
            assert sites.loc[site, [way, f"{way}_low", f"{way}_high", "test_rows"]].tolist() == pytest.approx(
                [own["accuracy"], *own["interval"], own["rows"]]
            )


def test_a_grid_may_be_narrowed_to_a_method_that_has_nothing_to_tune(lab, no_pages, no_figures):
    table = surveys.save(lab.folder / "rows.csv", surveys.noisy_survey(lab.folder, 60))
    models = [f"encoders.image={lab.tiny['vit']}", f"encoders.text={lab.tiny['bert']}"]
    places = [f"data.root={table}", f"output={lab.folder / 'suite'}", f"cache_dir={lab.folder / 'cache'}"]
    consortium.command("compare", "tune-table", "grid.method=[gaussian]", *models, *places, "trackers=[]")
    assert "gaussian" in (lab.folder / "suite/table.md").read_text()
