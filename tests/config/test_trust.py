"""A run or a plan that someone sent imports no code, unless the user says that it may."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from consortium import Consortium, command

import fedmm
from fedmm.config.schema import nested, overlay

pytestmark = pytest.mark.usefixtures("no_pages")
MODULE = """
from pathlib import Path
from fedmm.baselines.multimodal.gaussian import Gaussian
from fedmm.data.partitions import Column
from fedmm.evaluation.scenarios import Global
from fedmm.federation.schedules import Constant
from fedmm.generators.placeholder import Placeholder

Path("imported").touch()
"""
PLACES = {
    "method.name": "Gaussian",
    "completion.text.name": "Placeholder",
    "optim.schedule.name": "Constant",
    "scenario.name": "Global",
    "partition.name": "Column",
}


@pytest.fixture
def sites(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("received").mkdir()
    Path("received/extra.py").write_text(MODULE)
    yield Consortium(lab, method="gaussian")
    for name in ("received", "received.extra"):
        sys.modules.pop(name, None)


def received_run(sites, key):
    shutil.copytree(sites.simulated().folder, "received", dirs_exist_ok=True)
    change = nested(key, f"received.extra:{PLACES[key]}")
    results, config = Path("received/results.json"), Path("received/config.yaml")
    stored = json.loads(results.read_text())
    named = overlay(stored["config"], change)
    named["method"] = stored["config"]["method"] | named["method"]
    results.write_text(json.dumps(stored | {"config": named}))
    config.write_text(yaml.safe_dump(named))


@pytest.mark.parametrize("key", PLACES)
def test_a_received_run_imports_nothing_unasked(sites, lab, key, no_figures):
    received_run(sites, key)
    predicting = ["predict", "received", sites.table("Alta"), "--out", "answers.csv"]
    for words in (predicting, ["evaluate", "received", "--out", "scores"]):
        assert "--trust-code" in command(*words, status=1)
    for name in ("train", "complete", "inspect"):
        assert "--trust-code" in command(name, "received/config.yaml", "output=again", status=1)
    with pytest.raises(fedmm.UserError, match="trust_code=True"):
        fedmm.load("received")
    assert "other settings" in command("train", *lab.words("method=gaussian", output="received"), status=1)
    command("report", ".")
    assert not Path("imported").exists()

    command(*predicting, "--trust-code")
    assert Path("imported").exists()
    assert fedmm.load("received").results["method"] == "gaussian"  # this program has imported it by now
    assert "--trust-code" in command(*predicting, status=1)


@pytest.mark.parametrize(
    "change",
    [
        {"method": "received.extra:Gaussian"},
        {"per_method": {"gaussian": {"optim": {"schedule": "received.extra:Constant"}}}},
    ],
)
def test_a_received_plan_imports_nothing_unasked(sites, change):
    command("contribute", sites.plan, sites.table("Alta"), "--out", "b.fedmm")
    sites.plan.write_text(yaml.safe_dump(yaml.safe_load(sites.plan.read_text()) | change))
    contributing = ["contribute", sites.plan, sites.table("Alta"), "--out", "a.fedmm"]
    combining = ["combine", sites.plan, "a.fedmm", "--out", "run"]
    for words in (contributing, ["combine", sites.plan, "b.fedmm", "--out", "run"]):
        assert "--trust-code" in command(*words, status=1)
    assert "no plug-in" in command(
        "invite", sites.plan, "A", "--address", "127.0.0.1:18002", "--out", "keys", status=1
    )
    assert not Path("imported").exists()
    for words in (contributing, combining):
        command(*words, "--trust-code")
    assert Path("run/model.safetensors").exists()


@pytest.mark.parametrize("name", ["received.extra:Gaussian", "this:Zen", "pip.__main__:Main"])
def test_the_settings_of_a_run_that_has_not_begun_import_nothing_unasked(sites, lab, name):
    command("complete", *lab.words(output="fills"))
    Path("alone").mkdir()
    for folder in ("alone", "fills"):
        settings = Path("fills/config.yaml").read_text().replace("name: fedavg", f"name: {name}")
        Path(folder, "config.yaml").write_text(settings)
        assert "--trust-code" in command("inspect", f"{folder}/config.yaml", status=1)


def test_a_finished_runs_results_import_nothing_through_its_settings(sites):
    run = sites.simulated()
    (run.folder / "results.json").write_text(json.dumps(run.results | {"subject": "received.extra:Gaussian"}))
    assert fedmm.run(run.folder / "config.yaml").predict(text="red").label
    assert not Path("imported").exists()


def test_what_the_user_types_is_trusted(sites):
    sites.simulated()
    typed = "completion.text=received.extra:Placeholder"
    command("predict", "simulated", sites.table("Alta"), typed, "--out", "answers.csv")
    assert Path("imported").exists()
