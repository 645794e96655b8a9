"""Metrics of the `evaluate` library, given as scripts and held to scikit-learn's on the same rows."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
import yaml
from consortium import SITES, Consortium, command
from lab import ON_CPU, two_processes
from scored import MadeUp
from sklearn import metrics as oracle
from surveys import COLOURS, noisy_survey, save, words_for

import fedmm
from fedmm.assembly.dataset import load_data
from fedmm.config.files import load_config, resolve
from fedmm.estimating.estimator import estimating
from fedmm.evaluation.library_inputs import Labelling
from fedmm.evaluation.library_metrics import LibraryMetric, LibraryMetrics
from fedmm.evaluation.scenarios import CASES
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.messages import from_bytes, to_bytes
from fedmm.reporting.suites.report import report
from fedmm.runtimes.vetting import flaw_of_statistics
from fedmm.suites.runner import compare
from fedmm.utils.errors import UserError

SCRIPT = """
from pathlib import Path

import datasets
import evaluate
import numpy as np
from sklearn import metrics

Path({marker!r}).touch()
INT, FLOAT, TEXT = (datasets.Value(kind) for kind in ("int32", "float64", "string"))
INTS, FLOATS = datasets.Sequence(INT), datasets.Sequence(FLOAT)


class Own(evaluate.Metric):
    def _info(self):
        features = datasets.Features({features}[self.config_name])
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, {parameters}):
        return {result}
"""
LABELS = """{
    "default": dict(predictions=INT, references=INT), "multilabel": dict(predictions=INTS, references=INTS)
}"""
F1 = {
    "parameters": "predictions, references, average='binary', sample_weight=None",
    "result": """{'f1': metrics.f1_score(
        references, predictions, average=average, sample_weight=sample_weight)}""",
}
AUC = {
    "features": """{
        "default": dict(prediction_scores=FLOAT, references=INT),
        "multiclass": dict(prediction_scores=FLOATS, references=INT),
        "multilabel": dict(prediction_scores=FLOATS, references=INTS),
    }""",
    "parameters": "prediction_scores, references, multi_class='raise', sample_weight=None",
    "result": """{'auc': metrics.roc_auc_score(
        references, prediction_scores, multi_class=multi_class, sample_weight=sample_weight)}""",
}
LOSS = {
    "features": "{'default': dict(predictions=FLOATS, references=INT)}",
    "result": "{'log_loss': -np.log(np.array(predictions)[range(len(references)), references]).mean()}",
}
MISSED = {"result": "{'miss_cost': 10 * np.mean(np.not_equal(predictions, references))}"}


@pytest.fixture(scope="module", autouse=True)
def library_cache(tmp_path_factory):
    """The library imports a script from a copy in its cache."""
    import evaluate

    home = tmp_path_factory.mktemp("library")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluate.config, "HF_MODULES_CACHE", home / "modules")
        patch.setattr(evaluate.config, "HF_METRICS_CACHE", home / "metrics")
        yield home


@pytest.fixture
def script(tmp_path):
    def write(name, result, parameters="predictions, references", features=LABELS):
        path, marker = tmp_path / f"{name}.py", str(tmp_path / "executed")
        path.write_text(SCRIPT.format(marker=marker, features=features, parameters=parameters, result=result))
        return str(path)

    return write


def loaded(entries, classes=3, is_multi_label=False):
    labelling = Labelling([f"c{label}" for label in range(classes)], is_multi_label)
    return LibraryMetrics.load(resolve({"metrics": entries}).metrics, labelling, list(CASES))


def scores_of(sites, entries):
    library = loaded(entries, sites.objective.classes, sites.objective.is_multi_label)
    return replace(sites.scoring, library=library).in_detail(sites.exact, {}, adapts=False).record


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize(("classes", "is_multi_label"), [(2, False), (5, False), (4, True)])
def test_each_kind_of_task_feeds_labels_probabilities_and_weights(script, classes, is_multi_label):
    sites = MadeUp(classes, is_multi_label, rows=90)
    if is_multi_label:  # or every row has the first label, which then has no AUC
        sites.rows[1:3] = [replace(row, labels=(1,)) for row in sites.rows[1:3]]
        sites.holds[1:3] = np.arange(classes) == 1
    f1 = script("f1", **F1)
    record = scores_of(sites, [f1, {"name": f1, "average": "micro", "as": "pooled"}, script("auc", **AUC)])

    chances = (sites.logits.sigmoid() if is_multi_label else sites.logits.softmax(1)).numpy()
    labels = sites.holds if is_multi_label else sites.holds.argmax(1)
    said = chances > 0.5 if is_multi_label else chances.argmax(1)
    has_text = np.arange(90) % 5 > 0
    for split, prefix, own in [
        ("metrics", "", sites.is_test),
        ("metrics", "text_only_", sites.is_test & has_text),
        ("validation", "", ~sites.is_test),
    ]:
        weights = {"sample_weight": sites.weights[own]}
        for name, average in (("f1", "binary" if classes == 2 else "macro"), ("pooled", "micro")):
            expected = oracle.f1_score(labels[own], said[own], average=average, **weights)
            assert record[split][prefix + name] == pytest.approx(expected)
        if split == "metrics":
            ranked = chances[own, 1] if classes == 2 else chances[own]
            expected = oracle.roc_auc_score(labels[own], ranked, multi_class="ovr", **weights)
            assert record[split][f"{prefix}auc"] == pytest.approx(expected)
    assert record["metrics"]["no_image_f1"] is None  # it has no rows


def test_odd_results_neither_replace_ours_nor_stop_the_scoring(script):
    sites = MadeUp(3, False, rows=90)
    odd = "{'accuracy': 7, 'by': {'p-value': np.float32(2)}, 'none': np.nan, 'each': [1], 'word': 'a'}"
    picky = "{'picky': 1 / (len(references) != 12)}"  # as many test rows came with no text
    named = {"features": "{'default': dict(predictions=TEXT, references=TEXT)}"}
    entries = [script("odd", odd), script("picky", picky), script("named", "references.count('c2')", **named)]
    record, plain = scores_of(sites, entries), scores_of(sites, [])["metrics"]
    scores = record["metrics"]
    assert scores.items() > plain.items() and not {"each", "word"} & scores.keys()
    assert [scores[key] for key in ("evaluate_accuracy", "by_p_value", "none")] == [7, 2, None]
    assert (scores["picky"], scores["no_text_picky"]) == (1, None)
    assert scores["named"] == sites.holds[sites.is_test, 2].sum()
    warned = " ".join(record["metric_warnings"])
    assert "ZeroDivisionError" in warned and "odd.py takes no sample_weight" in warned


def test_a_name_is_made_to_say_which_way_is_better(script):
    right = "np.mean(np.equal(predictions, references))"
    entries = [
        {"name": script("likelihood", **LOSS), "as": "nll"},
        script("both", f"{{'hits': {right}, 'no_error': {right}, 'odd_loss': 3, 'miss_cost': 1 - {right}}}"),
        script("odds", "{'odds': 1 / sum(p != r for p, r in zip(predictions, references))}"),
    ]
    assert loaded(entries).names == ["nll_loss", "hits", "no_error_gain", "odd_loss", "miss_cost", "odds"]


def test_what_cannot_work_is_refused_with_its_cause(script, tmp_path, monkeypatch):
    f1 = script("f1", **F1)
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "recall").mkdir()
    (tmp_path / "recall/recall.py").touch()
    monkeypatch.chdir(tmp_path)
    one_float = "{'default': dict(predictions=FLOAT, references=INT)}"
    for entries, cause in [
        (["no_such_metric"], "not on the Hugging Face Hub, or the hub cannot be reached"),
        (["absent.py"], "no such file"),
        (["broken.py"], "cannot be loaded .SyntaxError"),
        (["recall"], "would run recall.recall.py in place of"),
        ([{"average": "macro"}], "give a name"),
        ([{"name": f1, "averag": "macro"}], "unexpected keyword argument 'averag'"),
        ([{"name": f1, "average": None}], "no single number"),
        ([f1, {"name": f1, "average": "micro"}], "as: other_f1"),
        ([script("brier", "0", features=one_float)], "3 classes and one label a row cannot give"),
    ]:
        with pytest.raises(UserError, match=cause):
            loaded(entries)


def test_a_hub_metric_is_not_counted_as_a_download_and_writes_no_rows(script, library_cache, monkeypatch):
    import evaluate

    counted, f1 = [], script("f1", **F1)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(evaluate.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    monkeypatch.setattr(evaluate.loading, "head_hf_s3", lambda name, **_: counted.append(name))
    monkeypatch.setattr(evaluate.loading.HubEvaluationModuleFactory, "download_loading_script", lambda *_: f1)
    monkeypatch.delattr(evaluate.EvaluationModule, "_create_cache_file")
    assert loaded(["f1"]).names == ["f1"] and not counted


def test_rows_travel_only_when_asked_for_and_never_from_a_real_site():
    sites, asking = MadeUp(3, False, rows=30), Request(rows="probabilities")
    assert sites.exact(Request()).group("case", "").answered is None
    assert not sites.exact(Request(rows="labels")).group("case", "").answered.chances
    assert to_bytes(sites.added(asking)) == to_bytes(sites.added(Request()))
    telling = from_bytes(Statistics, to_bytes(next(sites.replies(asking, "owner"))))
    assert flaw_of_statistics(telling, "0", 0, 3) == "tells of single rows"


@pytest.mark.usefixtures("no_pages")
def test_a_script_is_a_runs_headline_and_is_run_again_only_on_trust(lab, script, monkeypatch, capsys):
    records = noisy_survey(lab.folder, 45)
    table, marker = save(lab.folder / "rows.csv", records), lab.folder / "executed"
    script("loss", **LOSS)
    monkeypatch.chdir(lab.folder)
    words = words_for(table, "method=linear", "metrics=[loss.py]", "optim.lr=0.05")
    with pytest.raises(UserError, match="Did you mean 'log_loss'"):
        lab.train(*words, "data.metric=logloss")
    assert not (lab.folder / "run").exists()
    run = lab.train(*words, "data.metric=log_loss")
    scores, said = run.results["metrics"], capsys.readouterr().out
    assert f"log_loss: {scores['log_loss']:.4f}" in said and "Lower is taken" in " ".join(said.split())
    assert run.results["headline"] == "log_loss" and run.results["interval"] is None
    losses = [each["validation"]["log_loss"] for each in run.rounds]
    assert run.results["validation_selected"]["round"] == 1 + np.argmin(losses) != 1 + np.argmax(losses)

    # A changed script would be run anew, by whatever loaded it.
    marker.unlink()
    Path("loss.py").write_text(Path("loss.py").read_text() + "CHANGED = True\n")
    monkeypatch.chdir(lab.folder.parent)
    model, tested = fedmm.load(run.folder), [each for each in records if each["split"] == "test"]
    answers = [model.predict(image=lab.folder / each["image"], text=each["text"]) for each in tested]
    chances = [[each.probabilities[name] for name in sorted(COLOURS)] for each in answers]
    expected = oracle.log_loss(
        [each["label"] for each in tested], np.float32(chances), labels=sorted(COLOURS)
    )
    assert scores["log_loss"] == pytest.approx(expected, rel=1e-3)

    again = ["evaluate", run.folder, "--out", lab.folder / "again"]
    for refused in (again, [*again, table], ["train", run.folder / "config.yaml"]):
        assert "--trust-code" in command(*refused, status=1)
    command(*again, "metrics=[]")
    assert results_in(lab.folder / "again")["headline"] == "accuracy" and not marker.exists()
    command(*again, "--trust-code")
    assert results_in(lab.folder / "again")["metrics"] == scores and marker.exists()
    assert f"<b>{scores['log_loss']:.4f}</b> log_loss" in (lab.folder / "again/report.html").read_text()


def test_only_the_librarys_own_names_need_no_trust(tmp_path):
    config = tmp_path / "config.yaml"
    (tmp_path / "results.json").touch()
    config.write_text("metrics: [f1, evaluate-metric/recall]")
    assert load_config([str(config)]).metrics == ("f1", "evaluate-metric/recall")
    config.write_text("metrics: [f1, {name: someone/space, average: macro}]")
    with pytest.raises(UserError, match=r"someone/space.*--trust-code"):
        load_config([str(config)])
    assert load_config([str(config), "metrics=someone/other"]).metrics == ("someone/other",)


@pytest.mark.usefixtures("no_pages", "no_figures")
def test_a_suite_tunes_and_ranks_by_a_score_that_is_better_when_lower(lab, script):
    table, suite = save(lab.folder / "rows.csv", noisy_survey(lab.folder, 45)), lab.folder / "suite"
    words = [lab.suite({"optim.lr": [1e-7, 0.1]}), *words_for(table, "method=toys:Linear")]
    words += [f"metrics=[{script('missed', **MISSED)}]", "data.metric=miss_cost"]
    with pytest.raises(UserError, match="Did you mean 'miss_cost'"):
        compare([*words, "report.metric=misscost"])
    assert not suite.exists()
    compare([*words, "tune=optim.lr"])
    runs = pandas.read_csv(suite / "results.csv")
    stored = [results_in(suite / run) for run in runs.run]
    assert list(runs.validation) == pytest.approx(
        [10 - 10 * each["validation"]["accuracy"] for each in stored]
    )
    assert runs.validation[1] < runs.validation[0] and list(runs.chosen) == [False, True]

    script("missed", "{'miss_cost': 1}")
    for again in (
        lambda: compare(words),
        lambda: fedmm.run(suite / runs.run[0] / "config.yaml", trust_code=True),
    ):
        with pytest.raises(UserError, match="changed since: a metric's script"):
            again()

    (lab.folder / "missed.py").unlink()  # a report loads no metric
    report(suite, ["tune=null", "metric=image_only_miss_cost"])
    best, written = 10 - 10 * stored[1]["metrics"]["image_only_accuracy"], (suite / "table.md").read_text()
    assert f"**{best:.4f} (1)**" in written and "percent" not in written


@pytest.mark.usefixtures("no_pages")
def test_an_estimate_counts_each_call_of_a_metric(lab, script, monkeypatch):
    table, calls, plain = (
        save(lab.folder / "rows.csv", noisy_survey(lab.folder, 45)),
        [],
        LibraryMetric.measure,
    )
    monkeypatch.setattr(LibraryMetric, "measure", lambda *arguments: calls.append(1) or plain(*arguments))
    words = [*words_for(table, "method=toys:Linear"), f"metrics=[{script('missed', **MISSED)}]"]
    with estimating(lambda: len(calls)) as estimator:
        estimate = estimator.estimate([[lab.config(*words)]], load_data)
    calls.clear()
    lab.train(*words)
    assert estimate.seconds == len(calls) > 0


@pytest.mark.usefixtures("no_pages")
def test_plans_refuse_metrics_and_a_site_may_use_them_on_its_own_rows(lab, script):
    sites, f1 = Consortium(lab, method="gaussian"), script("f1", **F1)
    file, shared, table = lab.folder / "Bergen.fedmm", lab.folder / "shared", sites.table("Bergen")
    command("contribute", sites.plan, table, "--out", file)
    command("combine", sites.plan, file, "--out", shared)
    sites.plan.write_text(yaml.safe_dump(yaml.safe_load(sites.plan.read_text()) | {"metrics": [f1]}))
    for words in (
        ["contribute", sites.plan, table],
        ["combine", sites.plan, file],
        ["invite", sites.plan, *SITES, "--address", "127.0.0.1:18002"],
    ):
        assert "sites send only counts" in " ".join(
            command(*words, "--out", lab.folder / "no", status=1).split()
        )
    for name in ("inspect", "train"):
        assert "--trust-code" in command(name, sites.plan, f"data.root={table}", status=1)
    assert not (lab.folder / "executed").exists()

    command("evaluate", shared, table, f"metrics=[{f1}]", "data.metric=f1", "--out", lab.folder / "own")
    own = results_in(lab.folder / "own")
    assert own["headline"] == "f1" and own["metrics"]["f1"] == pytest.approx(own["metrics"]["macro_f1"])
    assert own["gain"]["shared"] == own["metrics"]["accuracy"]


@pytest.mark.soak
def test_sites_are_compared_by_the_usual_metric_and_pages_show_the_headline(lab, script):
    table, folder = save(lab.folder / "rows.csv", noisy_survey(lab.folder)), lab.folder / "joining"
    base = yaml.safe_load(lab.file.read_text())
    words = [f"{key}={json.dumps(base[key])}" for key in ("cache_dir", "encoders", "trackers")]
    words += [f"metrics=[{script('missed', **MISSED)}]", "data.metric=miss_cost", "privacy.exact=true"]
    compare([str(table), f"output={folder}", *words])
    assert set(pandas.read_csv(folder / "joining.csv").metric) == {"accuracy"}
    assert set(pandas.read_csv(folder / "table.csv").metric) == {"miss_cost"}
    pages = list(folder.glob("*/report.html"))
    assert len(pages) == 3
    for page in pages:
        assert f"<b>{results_in(page.parent)['metrics']['miss_cost']:.4f}</b> miss_cost" in page.read_text()


@pytest.mark.soak
@pytest.mark.skipif(int(os.environ.get("FEDMM_KILLS", "2")) <= 2, reason="only in the whole soak")
@pytest.mark.usefixtures("no_pages")
def test_two_processes_give_the_figures_of_one(lab, script):
    drawn = script("drawn", "{'drawn': np.random.rand(len(references)) @ np.add(predictions, references)}")
    words = ["method=gaussian", "aggregator=local", "scenario=personalised", f"metrics=[{drawn}]"]
    alone = lab.train(*words).results
    jobs = [["train", *lab.words(*words, output="two")]]
    done = lab.drive(jobs, two_processes(), **ON_CPU, HF_HOME=str(lab.folder / "hub"))
    assert done.returncode == 0, done.stderr
    assert results_in(lab.folder / "two")["metrics"]["drawn"] == alone["metrics"]["drawn"] > 0
