"""A table with a column for each label, and ids for pictures, is read alike by every command."""

import json

import pytest
import yaml
from consortium import command
from surveys import reopen, save, survey, words_for

from fedmm.sites.plan import Plan
from fedmm.sites.site import own_table
from fedmm.utils.errors import UserError

FLAGS = ["red", "green", "blue"]


@pytest.fixture
def table(tmp_path):
    records = [
        {"image": n, "text": each["text"], "patient": n // 2, "is_test": n < 6}
        | {name: "1.0" if name == each["label"] else "" for name in FLAGS}
        for n, each in enumerate(survey(tmp_path / "scans", 24))
    ]
    (tmp_path / "tables").mkdir()
    return save(tmp_path / "tables/rows.csv", records)


def test_train_evaluate_and_predict(lab, table, tmp_path, no_pages, monkeypatch):
    monkeypatch.setattr("fedmm.commands.evaluate.render_scores", lambda *_, **__: "")
    monkeypatch.setattr("fedmm.commands.evaluate.render_examples", lambda *_: None)
    words = ["method=gaussian", "data.columns.label=[red,green,blue]", f"data.image_root={tmp_path}/scans"]
    run = lab.train(*words_for(table, *words))
    assert (run.results["classes"], run.results["rows"]["test"]) == (sorted(FLAGS), 6)
    command("train", run.folder / "config.yaml")  # its `group: null` raises no question
    command("evaluate", run.folder, table, "--out", tmp_path / "scores")
    scores = json.loads((tmp_path / "scores/results.json").read_text())["metrics"]
    assert (scores["rows"], scores["macro_f1"]) == (6, pytest.approx(run.results["metrics"]["macro_f1"]))
    command("predict", run.folder, table, "--out", tmp_path / "out.csv")
    assert all(row["probability"] for row in reopen(tmp_path / "out.csv"))


def test_a_site_reads_it_once_the_plan_names_the_group(table, tmp_path):
    data = {"name": "table", "columns": {"label": FLAGS}}
    (file := tmp_path / "plan.yaml").write_text(yaml.safe_dump({"data": data}))

    def read(*words):
        plan = Plan.read(str(file), [f"data.image_root={tmp_path}/scans", *words])
        return own_table(plan, table, []).rows_by_split(plan.class_names, True, True)

    with pytest.raises(UserError, match=r"have the plan set data\.columns\.group=patient"):
        read()
    test = read("data.columns.group=patient")["test"]
    assert [(row.labels, row.group) for row in test] == [((n % 3,), str(n // 2)) for n in range(6)]
    assert {row.group for row in read("data.columns.ignore=patient")["train"]} == {None}
