"""`fedmm evaluate` at a real site: the shared model beside the site's own."""

import json
from statistics import stdev

import pytest
import torch
import yaml
from consortium import command
from lab import StoredRun
from scipy.stats import t
from surveys import COLOURS, noisy_survey, save, with_test_labels_permuted

import fedmm
from fedmm.assembly import own_model
from fedmm.data.rows import Row
from fedmm.evaluation.intervals import fold_of

pytestmark = pytest.mark.usefixtures("no_pages")


def plan_for(lab, data=(), **settings):
    """Every plan here is made by this."""
    tiny = yaml.safe_load(lab.file.read_text())
    plan = {key: tiny[key] for key in ("cache_dir", "encoders", "optim", "federation", "trackers")}
    plan |= {"method": "gaussian", "data": {"name": "table", "class_names": sorted(COLOURS), **dict(data)}}
    plan["privacy"] = {"exact": True}
    (lab.folder / "plan.yaml").write_text(yaml.safe_dump(plan | settings))
    return lab.folder / "plan.yaml"


def shared_run(lab, plan, *tables):
    files = [table.with_suffix(".fedmm") for table in tables]
    for table, file in zip(tables, files, strict=True):
        command("contribute", plan, table, "--out", file)
    command("combine", plan, *files, "--out", lab.folder / "shared")
    return lab.folder / "shared"


def as_if_by_sites(lab, plan, table):
    """Only a network runs methods other than gaussian, and it ends with a simulation's weights."""
    run = trained(lab, plan, table, "shared", "federation.clients=2")
    results = run.results | {"federation": {"by": "network", "sites": ["Alta", "Bergen"]}}
    (run.folder / "results.json").write_text(json.dumps(results))
    return run.folder


def trained(lab, plan, table, name, *words):
    command("train", plan, f"data.root={table}", f"output={lab.folder / name}", *words)
    return StoredRun(lab.folder / name)


def evaluated(run, table, *words):
    output = command("evaluate", run, table, *words, "--out", run.parent / "scores")
    return json.loads((run.parent / "scores/results.json").read_text()), output


@pytest.fixture
def records(lab):
    return [{k: v for k, v in each.items() if k != "client"} for each in noisy_survey(lab.folder, 90)]


@pytest.fixture
def fitted(monkeypatch):
    """The weights of each own model, which the command does not keep."""
    weights, run_rounds = [], own_model.run_rounds

    def watched(server, runtime):
        yield from run_rounds(server, runtime)
        weights.append(server.model)

    monkeypatch.setattr(own_model, "run_rounds", watched)
    return weights


def test_the_own_model_is_what_train_gives_and_the_interval_is_paired_by_group(lab, records, fitted):
    # Two rows make a group, and no two groups share a fold.
    names = {fold_of(Row.of(f"patient {n}", None, ("a",))): f"patient {n}" for n in range(99)}
    groups = list(names.values())
    records = [each | {"group": groups[n // 2]} for n, each in enumerate(records)]
    plan, everyone = plan_for(lab, {"columns": {"group": "group"}}), save(lab.folder / "all.csv", records)
    own = [each for each in records if each["split"] != "train" or each["label"] != "blue"]
    table, run = save(lab.folder / "own.csv", own), shared_run(lab, plan, everyone)
    before = {path: path.read_bytes() for path in run.iterdir()}
    results, output = evaluated(run, table)
    alone = trained(lab, plan, table, "alone", "federation.clients=1", "calibrate=false")
    torch.testing.assert_close(fitted[0], alone.weights)
    assert before == {path: path.read_bytes() for path in run.iterdir()}

    test = [each for each in own if each["split"] == "test"]
    shared, by_own = (
        [model.predict(lab.folder / each["image"], each["text"]).label == each["label"] for each in test]
        for model in map(fedmm.load, (run, alone.folder))
    )
    by_group = [(sum(shared[n : n + 2]) - sum(by_own[n : n + 2])) / 2 for n in range(0, 30, 2)]
    difference = sum(by_group) / 15
    margin = t.ppf(0.975, 14) * (stdev(by_group) ** 2 / 15 + 1 / 30**2) ** 0.5
    assert results["gain"] == {
        "shared": results["metrics"]["accuracy"],
        "own": pytest.approx(sum(by_own) / 30),
        "difference": pytest.approx(difference),
        "interval": pytest.approx([difference - margin, difference + margin]),
        "verdict": "gained",
        "trained_on": sum(each["split"] == "train" for each in own),
    }
    for shown in (output, (lab.folder / "scores/report.html").read_text()):
        assert "This site gained by joining" in shown
        assert f"{100 * (difference - margin):+.1f} to {100 * (difference + margin):+.1f}" in shown


def test_held_out_rows_and_the_runs_noise_have_no_part_in_the_own_model(lab, records, fitted):
    table = save(lab.folder / "own.csv", records)
    run = shared_run(lab, plan_for(lab, privacy={"epsilon": 1}), table)
    changed = [
        each if each["split"] == "train" else each | {"text": "blue", "label": "red"} for each in records
    ]
    evaluated(run, table)
    evaluated(run, save(lab.folder / "changed.csv", changed))
    alone = trained(lab, plan_for(lab), table, "alone", "federation.clients=1")
    for weights in fitted[0], fitted[1]:
        torch.testing.assert_close(weights, alone.weights)


def test_a_site_may_lose_or_be_unable_to_tell_or_have_nothing_to_fit_on(lab, records):
    run = shared_run(lab, plan_for(lab), save(lab.folder / "all.csv", records))
    renamed = with_test_labels_permuted([each | {"split": "test"} for each in records])
    contrary = [new | {"split": old["split"]} for old, new in zip(records, renamed, strict=True)]
    results, output = evaluated(run, save(lab.folder / "contrary.csv", contrary))
    assert results["gain"]["verdict"] == "lost" and "This site lost by joining" in output

    # One class, no texts, and a row on each side.
    least = [{key: each[key] for key in ("image", "label", "split")} for each in (records[0], records[-1])]
    results, output = evaluated(run, save(lab.folder / "least.csv", least))
    assert (results["gain"]["interval"], results["gain"]["verdict"]) == (None, "unclear")
    assert "too few test rows to tell" in output

    results, output = evaluated(run, save(lab.folder / "new.csv", renamed))
    assert results["gain"] is None and "no training rows" in output


def test_the_own_model_has_the_rows_that_the_site_contributed(lab, records):
    data = {"test_fraction": 0.3, "val_fraction": 0.2, "columns": {"split": None}, "label_separator": "|"}
    table = save(lab.folder / "own.csv", records)
    run = shared_run(lab, plan_for(lab, data), table)
    gain = evaluated(run, table)[0]["gain"]
    assert gain["trained_on"] == fedmm.load(run).results["rows"]["train"] < 70
    assert gain["verdict"] == "unclear"


@pytest.mark.parametrize("scenario", ["global", "personalised"])
def test_a_method_that_takes_steps_is_trained_afresh_and_shows_progress(lab, records, fitted, scenario):
    plan, table = plan_for(lab, method="linear", scenario=scenario), save(lab.folder / "own.csv", records)
    results, output = evaluated(as_if_by_sites(lab, plan, table), table, "--client", "0")
    alone = trained(lab, plan, table, "alone", "federation.clients=1", "scenario=global")
    torch.testing.assert_close(fitted[0], alone.weights)
    assert results["gain"]["own"] == pytest.approx(alone.results["metrics"]["accuracy"])
    assert "Training the site's own model: 100%" in output


def test_a_method_that_trains_nothing_is_not_compared(lab, records):
    table = save(lab.folder / "own.csv", records)
    results, output = evaluated(as_if_by_sites(lab, plan_for(lab, method="zeroshot"), table), table)
    assert results["gain"] is None and "zeroshot trains nothing" in output
