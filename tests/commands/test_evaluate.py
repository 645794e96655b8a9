import json
import shutil
import sys

import numpy as np
import pytest
from lab import Lab
from surveys import noisy_survey, reopen, save, survey, words_for
from typer.testing import CliRunner

import fedmm
from fedmm.cli import app
from fedmm.testing.lab import without_pages

pytestmark = pytest.mark.usefixtures("no_pages")
SCORES = ("metrics", "interval", "by_class", "by_pattern", "by_client", "by_site", "by_domain", "calibration")
GAPS = ["missing={ratio: 0.3, test_ratio: 0.4}", "data.val_fraction=0.2"]
SITES = ["data={name: toys:ColoursAtSites, rows_per_class: 12, test_fraction: 0.4}", "partition=column"]
RUNS = {
    "filled gaps": [*GAPS, "aggregator=cka"],
    "alone": [*SITES, *GAPS, "aggregator=local", "method=toys:Linear"],
    "private prompts": [*SITES, "method=fedotp", "scenario=personalised", "federation.participation=0.4"],
    "adapted": [*GAPS, "method={name: mmfed, width: 8}", "scenario=personalised"],
    "base to novel": ["data={classes: 4, val_fraction: 0.2}", "method=promptsrc", "scenario=base_to_novel"],
    "several labels": [*SITES, *GAPS, "data={multi_label: true, metric: auroc}", "method=gaussian"],
}


def invoke(*words):
    return CliRunner().invoke(app, ["evaluate", *map(str, words), "--trust-code"], catch_exceptions=False)


def evaluate(run, *words):
    result = invoke(run, *words, "--out", run.parent / "again")
    assert result.exit_code == 0, result.output
    return json.loads((run.parent / "again/results.json").read_text())


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


@pytest.mark.parametrize("name", RUNS)
def test_a_runs_own_rows_repeat_its_scores_exactly_and_nothing_trains(lab, monkeypatch, name):
    run = lab.train(*RUNS[name], *(lab.scribe() if name == "filled gaps" else ()))
    before = contents(run.folder)
    for work in ("run", "adapt"):
        monkeypatch.delattr(f"fedmm.federation.training.LocalTraining.{work}")
    again = evaluate(run.folder)
    assert {key: again[key] for key in SCORES} == {key: run.results[key] for key in SCORES}
    assert contents(run.folder) == before
    assert (
        f"{run.results['metrics'][run.results['headline']]:.1%}"
        in (lab.folder / "again/report.html").read_text()
    )


def test_other_gaps_and_completion_score_as_a_run_with_those_would(lab):
    run = lab.train("missing={ratio: 0.5, image_share: 1}")
    for number, changes in enumerate((["missing.test_ratio=0.7"], ["missing.test_ratio=1", *lab.scribe()])):
        expected = lab.train(
            "missing={ratio: 0.5, image_share: 1, test_image_share: 0}", *changes, output=f"{number}"
        )
        found = evaluate(run.folder, *changes, "missing.image_share=0")
        assert (found["metrics"], found["missing_test"]) == (
            expected.results["metrics"],
            expected.results["missing_test"],
        )
        assert found["metrics"] != run.results["metrics"] and found["missing_test"]["no_image"] == 0


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    lab = Lab(tiny, tmp_path_factory.mktemp("trained"))
    records = noisy_survey(lab.folder)
    words = [
        *words_for(save(lab.folder / "rows.csv", records)),
        "method=gaussian",
        "missing={test_ratio: 0.5, image_share: 1}",
    ]
    with without_pages():
        return lab.train(*words).folder, records


def test_a_table_is_scored_as_it_is_predicted_by_the_runs_class_names(trained):
    run, records = trained
    own = [each for each in records if each["split"] == "test" and each["label"] != "blue"]
    own = [each | {"text": each["text"] * (n % 3 > 0)} for n, each in enumerate(own)]
    typed = [{"Photo": each["image"], "TEXT": each["text"], "label": each["label"].upper()} for each in own]
    found = evaluate(run, save(run.parent / "new.xlsx", typed), "data.columns.image=photo")
    answers = fedmm.load(run).predict_many(
        [run.parent / each["image"] for each in own], [each["text"] for each in own]
    )
    right = [answer.label == each["label"] for answer, each in zip(answers, own, strict=True)]
    assert (found["metrics"]["accuracy"], found["metrics"]["rows"]) == (
        pytest.approx(np.mean(right)),
        len(own),
    )
    assert found["missing_test"]["no_text"] == len(own[::3]) and found["missing_test"]["no_image"] == 0
    assert not found["data_notes"]


def test_a_table_gives_only_its_test_rows_and_training_rows_draw_a_warning(trained):
    run, _ = trained
    table = run.parent / "rows.csv"
    assert evaluate(run, table, "missing.test_ratio=0.5")["metrics"] == fedmm.load(run).results["metrics"]
    whole = evaluate(run, table, "data.columns.split=null")
    assert whole["metrics"]["rows"] == 30 and "60 row(s) are not scored" in whole["data_notes"][0]
    marked = evaluate(
        run, save(run.parent / "marked.csv", [row | {"split": "test"} for row in reopen(table)])
    )
    assert (
        marked["metrics"]["rows"] == 90 and "30 test row(s) have the same picture" in marked["data_notes"][0]
    )
    assert any("as a validation row" in note for note in marked["data_notes"])


def test_one_class_and_one_modality_are_enough(trained):
    found = evaluate(
        trained[0], save(trained[0].parent / "texts.csv", [{"text": "red red is", "label": "red"}])
    )
    assert found["metrics"]["no_image_rows"] == 1 and found["by_class"]["red"]["rows"] == 1


def test_mistakes_are_named_and_nothing_is_overwritten(trained, tmp_path):
    (run, records), out = trained, tmp_path / "out"
    other = shutil.copytree(run, tmp_path / "other")
    strange = save(tmp_path / "strange.csv", [{"text": "red", "label": "mauve"}])
    several = save(tmp_path / "several.jsonl", [{"text": "red", "label": ["red", "blue"]}])
    changed = save(run.parent / "changed.csv", [*records[1:], records[0] | {"split": "test"}])
    evaluate(run)
    for words, message in (
        ([run, "--out", run / "again"], "in the run's own folder"),
        ([run, "--out", other], "did not write"),
        ([run, "--out", strange], "which is a file"),
        ([run.parent / "again", "--out", out], "from fedmm evaluate, and no run"),
        ([run, "missing.ratio=0.5", "--out", out], "These can: missing.test_ratio"),
        ([run, "data.metric=auroc", "--out", out], "needs a binary"),
        ([run, f"data.root={changed}", "--out", out], "has changed since it trained"),
        ([run, f"data.root={tmp_path / 'gone.csv'}", "--out", out], "no longer at"),
        (
            [
                run,
                save(tmp_path / "texts.csv", [{"text": "a", "label": "red"}]),
                "missing.test_ratio=1",
                "--out",
                out,
            ],
            "to spare",
        ),
        ([run, several, "--out", out], "several labels"),
        ([run, strange, "data.columns.image=photo", "--out", out], "no column 'photo'"),
    ):
        result = invoke(*words)
        assert result.exit_code == 1 and message in result.stderr, (words, result.output)
    assert not out.exists()


def test_a_table_goes_to_its_sites_own_models(lab):
    table = save(lab.folder / "rows.csv", noisy_survey(lab.folder))
    run = lab.train(*words_for(table), "method=gaussian", "partition=column", "aggregator=local")
    found = evaluate(run.folder, table)["by_site"]
    assert {site: own["accuracy"] for site, own in found.items()} == pytest.approx(
        {site: own["accuracy"] for site, own in run.results["by_site"].items()}
    )
    by_oslo = evaluate(run.folder, table, "--client", "oslo")["metrics"]["accuracy"]
    assert by_oslo == pytest.approx(run.results["by_client"][2]["accuracy"])


def test_a_run_needs_neither_its_datasets_nor_its_aggregators_plug_in(lab, monkeypatch):
    run = lab.train(*SITES, "aggregator=toys:Streaming", "method=gaussian")
    expected = fedmm.load(run.folder).predict(text="red red is")
    monkeypatch.setitem(sys.modules, "toys", None)
    assert fedmm.load(run.folder).predict(text="red red is") == expected
    assert (
        evaluate(run.folder, save(lab.folder / "new.csv", [{"text": "red red is", "label": expected.label}]))[
            "metrics"
        ]["accuracy"]
        == 1
    )
    assert "cannot import toys" in invoke(run.folder, "--out", lab.folder / "out").stderr


def test_training_rows_are_not_scored_even_after_the_table_has_moved(lab):
    table = save(lab.folder / "rows.csv", survey(lab.folder, 30))
    run = lab.train(*words_for(table), "method=gaussian")
    moved = table.rename(lab.folder / "moved.csv")
    scores = evaluate(run.folder, moved)
    assert scores["rows"]["test"] == run.results["rows"]["test"] == 6
    assert "24 row(s) are not scored" in scores["data_notes"][0]
