"""What the first release stored, and the plug-ins written for it. release_1/make.py made the files."""

import json
import re
import sys
from pathlib import Path

import pandas
import pytest
from consortium import command
from releases import assert_holds, assert_predicts, assert_same_run, rounds_of, unpack
from safetensors.torch import load_file

import fedmm

pytestmark = pytest.mark.usefixtures("no_pages")
RELEASE = Path(__file__).parent / "release_1"
OUTCOMES = [json.loads(line) for line in (RELEASE / "stored/outcomes.jsonl").read_text().splitlines()]
# first_hooks:Clipping only defines `aggregate`, which has stayed.
WITH_REMOVED_HOOKS = [each for each in OUTCOMES if re.search("first_hooks:(?!Clipping)", str(each["words"]))]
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


@pytest.fixture
def stored(tmp_path):
    return unpack("release_1", tmp_path)


@pytest.fixture(scope="module")
def shared_copy(tmp_path_factory):
    return unpack("release_1", tmp_path_factory.mktemp("release"))


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_opens_and_predicts_what_it_did(stored, name):
    folder = stored / "runs" / name
    assert "already finished" in command("train", folder / "config.yaml")
    assert fedmm.load(folder).results["metrics"] == rounds_of(folder)[-1]["metrics"]
    assert_predicts(folder, stored / "table/rows.csv", stored / f"runs/{name}.csv", "--trust-code")


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_scored_again_as_it_was(stored, name):
    command("evaluate", folder := stored / "runs" / name, "--out", stored / "again", "--trust-code")
    again, then = (json.loads((each / "results.json").read_text()) for each in (stored / "again", folder))
    assert_holds(again["metrics"], then["metrics"])
    assert again["by_class"] and again["calibration"] is None


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_config_repeats_its_run_from_the_stored_fills_and_features(stored, name):
    released, cached = stored / "runs" / name, set(stored.rglob("cache/f[ei]*/**/*.safetensors"))
    run = fedmm.run(released / "config.yaml", f"output={stored / 'again'}")
    assert_same_run(run.folder, released)
    assert run.results["calibration"] is None
    assert run.results["fingerprints"] == fedmm.load(released).results["fingerprints"]
    assert json.loads((run.folder / "completion.json").read_text())["generated"] == {"image": 0, "text": 0}
    assert set(stored.rglob("cache/f[ei]*/**/*.safetensors")) == cached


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


def former_defaults(method):
    """As CHANGELOG.md has them."""
    own = {"plot": "add_pooled=false", "fedotp": "add_pooled=false", "bpl": "noise_scale=1"}
    words = ["extends=fedmvp-paper", "encoders.pooling=mixed", "federation.by_modality=false"]
    return [*words, f"method.{own[method]}"] if method in own else words


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("method=first_hooks:Staged", "`begin_round`.*enter_round"),
        ("aggregator=first_hooks:Pooled", "`pools_rows`.*centralised"),
        ("aggregator=first_hooks:Shrinking", "`regularise`.*fedprox"),
    ],
)
def test_a_removed_hook_is_refused_with_its_replacement(shared_copy, word, advice):
    with pytest.raises(fedmm.UserError, match=advice):
        fedmm.run(shared_copy / "base.yaml", word)


@pytest.mark.parametrize(
    "outcome",
    [each for each in OUTCOMES if each not in WITH_REMOVED_HOOKS],
    ids=lambda each: " ".join(each["words"]),
)
@pytest.mark.soak
def test_every_method_and_aggregator_gives_what_it_gave(shared_copy, tmp_path, outcome):
    former = former_defaults(outcome["words"][0].removeprefix("method="))
    run = fedmm.run(shared_copy / "base.yaml", *outcome["words"], *former, f"output={tmp_path}")
    results = run.results
    assert [each["losses"] for each in rounds_of(tmp_path)] == [
        pytest.approx(losses, rel=1e-3, abs=1e-5) for losses in outcome["losses"]
    ]
    assert results["metrics"]["accuracy"] == pytest.approx(outcome["accuracy"])
    assert results["metrics"]["rows"] == outcome["rows"]
    assert len(results["by_client"] or ()) == outcome["clients_scored"]
    assert results["communicated_values"] == outcome["communicated_values"]
    assert results["fingerprints"]["split"] == outcome["split"]
