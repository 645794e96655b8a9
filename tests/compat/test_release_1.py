"""What the first release stored, and the plug-ins written for it. release_1/make.py made the files."""

import json
import shutil
import sys
from pathlib import Path

import pandas
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import fedmm
from fedmm.cli import app

pytestmark = pytest.mark.usefixtures("no_pages")
RELEASE = Path(__file__).parent / "release_1"
OUTCOMES = [json.loads(line) for line in (RELEASE / "stored/outcomes.jsonl").read_text().splitlines()]
RUNS = ["fedmvp", "examples", "local", "fedotp", "promptsrc"]


@pytest.fixture(scope="module", autouse=True)
def released_plug_ins():
    """They take the place of today's examples, which have the same names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(RELEASE / "plug_ins")
        for file in (RELEASE / "plug_ins").glob("*.py"):
            patch.setitem(sys.modules, file.stem, None)
            del sys.modules[file.stem]
        yield


def unpack(folder):
    """A copy whose files name their new place, and are otherwise as they were written."""
    stored = shutil.copytree(RELEASE / "stored", folder / "stored")

    def moved(text):
        return text.replace("/fixtures/stored", stored.as_posix())

    for file in (*stored.rglob("*.yaml"), *stored.rglob("results.json")):
        file.write_text(moved(file.read_text()))
    for file in stored.rglob("checkpoint.safetensors"):
        with safe_open(RELEASE / file.relative_to(folder), "pt") as opened:
            tensors, record = opened.get_tensors(), opened.metadata()["fedmm"]
        save_file(tensors, file, {"fedmm": moved(record)})
    return stored


@pytest.fixture
def stored(tmp_path):
    return unpack(tmp_path)


@pytest.fixture(scope="module")
def shared_copy(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"))


def command(*words):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rounds_of(folder):
    return [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]


def assert_same_run(ours, released):
    """Up to the rounding of another processor."""
    weights = [load_file(folder / "model.safetensors") for folder in (ours, released)]
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
    for now, then in zip(rounds_of(ours), rounds_of(released), strict=True):
        assert now.keys() >= then.keys()
        assert now["losses"] == pytest.approx(then["losses"], rel=1e-3)
        for key in ("clients", "communicated_values", "metrics", "validation", "by_client"):
            assert_holds(now[key], then[key])
        if released.name != "local":  # there, the release gave a site the mean of all the sites' models
            assert_holds(now["by_site"], then["by_site"])


def assert_holds(now, then):
    """A later release may add keys."""
    if isinstance(then, dict | list):
        assert isinstance(then, dict) or len(now) == len(then)
        for key in then if isinstance(then, dict) else range(len(then)):
            assert_holds(now[key], then[key])
    else:
        assert now == pytest.approx(then)


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_opens_and_predicts_what_it_did(stored, name):
    folder, out = stored / "runs" / name, stored / "out.csv"
    assert "already finished" in command("train", folder / "config.yaml")
    assert fedmm.load(folder).results["metrics"] == rounds_of(folder)[-1]["metrics"]
    command("predict", folder, stored / "table/rows.csv", "--out", out)
    pandas.testing.assert_frame_equal(*map(pandas.read_csv, (out, f"{folder}.csv")), atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_scored_again_as_it_was(stored, name):
    command("evaluate", folder := stored / "runs" / name, "--out", stored / "again")
    again, then = (json.loads((each / "results.json").read_text()) for each in (stored / "again", folder))
    assert_holds(again["metrics"], then["metrics"])
    assert again["by_class"] and again["calibration"] is None


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_config_repeats_its_run_from_the_stored_fills_and_features(stored, name):
    released, cached = stored / "runs" / name, set(stored.rglob("cache/**/*.safetensors"))
    run = fedmm.run(released / "config.yaml", f"output={stored / 'again'}")
    assert_same_run(run.folder, released)
    assert run.results["calibration"] is None
    assert run.results["fingerprints"] == fedmm.load(released).results["fingerprints"]
    assert json.loads((run.folder / "completion.json").read_text())["generated"] == {"image": 0, "text": 0}
    assert set(stored.rglob("cache/**/*.safetensors")) == cached


@pytest.mark.parametrize(
    ("name", "kinds"), [("fedotp", {"client", "server"}), ("promptsrc", {"personal", "average"})]
)
def test_an_unfinished_run_resumes_to_the_releases_end(stored, name, kinds):
    folder = stored / "unfinished" / name
    assert {key.split("/")[0] for key in load_file(folder / "checkpoint.safetensors")} >= kinds
    assert "Resuming after round 2" in command("train", folder / "config.yaml")
    assert_same_run(folder, stored / "runs" / name)


def test_a_suite_folder_is_reported_alike_and_pools_a_new_seed(stored, no_figures):
    tables = [stored / "suite" / name for name in ("table.md", "table.tex", "table.csv", "results.csv")]
    released, runs = [table.read_text() for table in tables[:3]], pandas.read_csv(tables[3])
    assert "0 still to finish" in command("compare", stored / "suite.yaml")
    assert [table.read_text() for table in tables[:3]] == released
    runs = runs.rename(columns={"validation_selected": "test_at_selected_round"})
    pandas.testing.assert_frame_equal(pandas.read_csv(tables[3])[runs.columns], runs)
    assert "2 still to finish" in command("compare", stored / "suite.yaml", "grid.seed=[0,1,2]")
    assert set(pandas.read_csv(tables[2]).seeds) == {3}


@pytest.mark.parametrize("outcome", OUTCOMES, ids=lambda outcome: " ".join(outcome["words"]))
def test_every_method_aggregator_and_hook_gives_what_it_gave(shared_copy, tmp_path, outcome):
    run = fedmm.run(shared_copy / "base.yaml", *outcome["words"], f"output={tmp_path}")
    results = run.results
    assert [each["losses"] for each in rounds_of(tmp_path)] == [
        pytest.approx(losses, rel=1e-3, abs=1e-5) for losses in outcome["losses"]
    ]
    assert results["metrics"]["accuracy"] == pytest.approx(outcome["accuracy"])
    assert results["metrics"]["rows"] == outcome["rows"]
    assert len(results["by_client"] or ()) == outcome["clients_scored"]
    assert results["communicated_values"] == outcome["communicated_values"]
    assert results["fingerprints"]["split"] == outcome["split"]
