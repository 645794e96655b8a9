"""What the second release stored. release_2/make.py made the files, and commands.json says how."""

import json
from contextlib import nullcontext

import pandas
import pytest
import torch
import yaml
from consortium import SITES, command, holds_marker, totals_seen
from releases import assert_holds, assert_predicts, assert_same_run, assert_same_weights, rounds_of, unpack
from safetensors.torch import load_file

import fedmm
from fedmm import registry
from fedmm.baselines.multimodal import private_sums
from fedmm.runs import folder as run_folder
from fedmm.runtimes.network.envelopes import Envelope
from fedmm.runtimes.network.mailbox import Mailbox
from fedmm.sites import coordinator, join
from fedmm.testing.lab import Killed

pytestmark = pytest.mark.usefixtures("no_pages")
REPEATABLE = [
    "gaussian",
    "fedmvp",
    "fedmvp_short",
    "retrieval",
    "fedmultimodal",
    "plot",
    "bpl",
    "multi_label",
]
RUNS = [*REPEATABLE, "private", "private_linear"]
FIRST_ENCODERS = {"image": "vit", "text": "bert"}


@pytest.fixture
def stored(tmp_path):
    return unpack("release_2", tmp_path)


def words_for(stored, item):
    """The command that made it."""
    commands = json.loads((stored / "commands.json").read_text())
    return next(each["words"] for each in commands if each["item"] == item)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_opens_unchanged_and_predicts_what_it_did(stored, name):
    folder = stored / "runs" / name
    before = contents(folder)
    assert "already finished" in command("train", folder / "config.yaml")
    if name != "fedmvp_short":
        assert "already finished" in command(*words_for(stored, f"runs/{name}"))
    results, written = fedmm.load(folder).results, json.loads(before[folder / "results.json"])
    assert results.keys() >= written.keys() - {"format"}
    assert all(
        results[key] == written[key]
        for key in written.keys() - {"format", "config", "by_pattern", "data_notes"}
    )
    assert_predicts(folder, stored / "table/rows.csv", stored / f"runs/{name}.csv")
    assert contents(folder) == before


@pytest.mark.parametrize("name", REPEATABLE)
def test_a_stored_config_repeats_its_run_from_the_stored_cache(stored, name):
    released, cached = stored / "runs" / name, set(stored.rglob("cache/f[ei]*/**/*.*s*"))
    run = fedmm.run(released / "config.yaml", f"output={stored / 'again'}")
    assert_same_run(run.folder, released)
    assert run.results["fingerprints"] == fedmm.load(released).results["fingerprints"]
    assert set(stored.rglob("cache/f[ei]*/**/*.*s*")) == cached and len(cached) > 5


@pytest.mark.parametrize("name", ["fedmvp", "fedmvp_short", "private_linear"])
def test_an_unfinished_run_resumes_to_the_releases_end_and_its_examples_stay_out(stored, name):
    folder = stored / "unfinished" / name
    assert bool(holds_marker(folder)) == (name == "fedmvp_short")
    assert "Resuming after round" in command("train", folder / "config.yaml")
    assert_same_run(folder, stored / "runs" / name)
    assert not holds_marker(folder)
    assert "already finished" in command("train", folder / "config.yaml")


@pytest.mark.parametrize("name", ["fedmvp", "fedmvp_short"])
def test_a_migrated_run_can_be_killed_again(stored, monkeypatch, name):
    folder, write_text = stored / "unfinished" / name, run_folder.write_text

    def dies_at_the_rounds(path, *rest):
        if path.name == "rounds.jsonl":
            raise Killed
        write_text(path, *rest)

    words = words_for(stored, "unfinished/fedmvp") if name == "fedmvp" else ["train", folder / "config.yaml"]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(run_folder, "write_text", dies_at_the_rounds)
        command(*words)
    command(*words)
    assert_same_run(folder, stored / "runs" / name)
    assert "already finished" in command(*words)


def test_short_run_is_refused_with_its_replacement(stored):
    assert "now FedMVP's defaults" in command(*words_for(stored, "runs/fedmvp_short"), status=1)


@pytest.mark.parametrize("name", ["gaussian", "private"])
def test_scoring_a_run_again_copies_none_of_its_examples(stored, name):
    folder, out = stored / "runs" / name, stored / "again"
    assert folder / "results.json" in holds_marker(folder)
    command("evaluate", folder, "--out", out)
    assert_holds(json.loads((out / "results.json").read_text())["metrics"], rounds_of(folder)[-1]["metrics"])
    assert holds_marker(out) == ([] if name == "private" else [out / "examples.html"])


@pytest.mark.parametrize("item", ["evaluations/gaps", "evaluations/table"])
def test_an_evaluation_is_repeated_into_its_folder(stored, item):
    then = json.loads((stored / item / "results.json").read_text())
    command(*words_for(stored, item))
    now = json.loads((stored / item / "results.json").read_text())
    assert (then["format"], now["format"]) == (1, 2) and now.keys() >= then.keys()
    assert_holds(now["metrics"], then["metrics"])


def test_exact_contributions_combine_as_they_did_and_beside_new_ones(stored):
    place, table = stored / "files/plain", stored / "table/rows.csv"
    assert_predicts(place / "run", table, place / "run.csv")
    again, released = words_for(stored, "files/plain/Alta.safetensors"), contents(place)
    assert "another plan" in command(*again, status=1) and contents(place) == released
    for words in (
        [],
        ["privacy.exact=true", "method.calibration=sums", "encoders.reading=drawn", "data.rules=1"],
    ):
        if words:
            command(*again, *words)
        command(*words_for(stored, "files/plain/run"), *words)
        assert fedmm.load(place / "run").results["versions"]["fedmm"] == fedmm.__version__
        assert_predicts(place / "run", table, place / "run.csv")


def test_noised_contributions_combine_and_their_noise_is_not_drawn_again(stored, monkeypatch):
    place, seen = stored / "files/private", totals_seen(monkeypatch)
    assert_predicts(place / "run", stored / "table/rows.csv", place / "run.csv")
    released = sum(load_file(place / f"{site}.safetensors")["image/sums"][:-1] for site in SITES)
    command(*words_for(stored, "files/private/run"))
    torch.testing.assert_close(seen[0]["image/sums"], private_sums.FEATURES * released)
    assert "No row is new" in command(
        *words_for(stored, "files/private/Alta.safetensors"), "encoders.reading=drawn"
    )
    command(*words_for(stored, "files/private/run"), "encoders.reading=drawn")
    torch.testing.assert_close(seen[1], seen[0])


@pytest.fixture
def table_lists_clip(stored, monkeypatch):
    """The preset names the stored models where it named DINOv2 and MiniLM, and a CLIP after each."""
    presets, models = dict(registry.presets()), stored / "models"
    lists = {each: [str(models / first), str(models / "clip")] for each, first in FIRST_ENCODERS.items()}
    presets["table"] = yaml.safe_dump(yaml.safe_load(presets["table"]) | {"encoders": lists})
    monkeypatch.setattr(registry, "presets", lambda: presets)


@pytest.mark.usefixtures("table_lists_clip")
def test_a_run_that_took_the_tables_encoders_keeps_them_and_a_new_one_gets_clip_too(stored):
    words = [word for word in words_for(stored, "runs/gaussian") if not word.startswith("encoders.")]
    assert "already finished" in command(*words)
    command(*words, f"output={stored / 'new'}")
    assert fedmm.load(stored / "new").results["stand_ins"] == ["image", "text"]


@pytest.mark.usefixtures("table_lists_clip")
@pytest.mark.parametrize("plan", ["plain", "private"])
def test_contributions_to_a_plan_that_took_the_tables_encoders_still_combine(stored, plan):
    place = stored / "files" / plan
    settings = yaml.safe_load((place / "plan.yaml").read_text())
    settings["encoders"] = {
        key: own for key, own in settings["encoders"].items() if key not in FIRST_ENCODERS
    }
    (place / "plan.yaml").write_text(yaml.safe_dump(settings))
    if plan == "private":  # its noise must not be drawn again
        noised = (place / "Alta.safetensors").read_bytes()
        again = words_for(stored, "files/private/Alta.safetensors")
        assert "another plan or encoder" in command(*again, status=1)
        assert "past epsilon" in command(*again, "--out", place / "other", status=1)
        assert (place / "Alta.safetensors").read_bytes() == noised
    command(*words_for(stored, f"files/{plan}/run"))
    assert fedmm.load(place / "run").results["versions"]["fedmm"] == fedmm.__version__
    if plan == "plain":
        assert_predicts(place / "run", stored / "table/rows.csv", place / "run.csv")


def test_a_suite_folder_is_reported_alike_and_pools_a_new_seed(stored, no_figures):
    tables = [stored / "suite" / name for name in ("table.md", "table.tex", "table.csv", "results.csv")]
    released = [table.read_text() for table in tables]
    assert "0 still to finish" in command("compare", stored / "suite.yaml")
    assert [table.read_text() for table in tables] == released
    assert not [path for path in holds_marker(stored / "suite") if path.parent.name == "suite"]
    assert "2 still to finish" in command("compare", stored / "suite.yaml", "grid.seed=[0,1,2]")
    assert set(pandas.read_csv(tables[2]).seeds) == {3}


def test_an_export_is_replaced_by_its_own_command(stored):
    before = set(contents(stored / "export"))
    command(*words_for(stored, "export"))
    assert set(contents(stored / "export")) == before


class Wires:
    """Stands in for NVFlare."""

    def __init__(self, folder, monkeypatch):
        self.members, self.connected = {}, {0, 1, 2}
        self.mailboxes = [Mailbox(folder / site) for site in SITES]
        monkeypatch.setattr(join, "dialling", lambda *_: nullcontext())
        monkeypatch.setattr(join, "_serve", lambda own, _: self.members.update({own.invitation.site: own}))
        monkeypatch.setattr(coordinator, "listening", lambda *_: nullcontext(self))

    def keep_up(self, awaited):
        for site in awaited:
            tag, request = self.mailboxes[site].get("request")
            reply = self.members[site].answer(Envelope.from_bytes(request, torch.device("cpu")))
            self.mailboxes[site].put("reply", tag, reply)


@pytest.mark.parametrize("place", ["unfinished", "anew"])
def test_the_invitations_resume_their_federation_or_begin_it(stored, monkeypatch, place):
    """It was killed with one reply stored, one trained but lost, and one site still to train."""
    Wires(stored / "mail", monkeypatch)
    finished, ours = stored / "network/finished", stored / "network" / place
    for party in (*SITES, "coordinator"):
        said = command(*words_for(stored, f"network/unfinished/{party}"), f"output={ours / party}")
    assert "Every site has the model" in said and ("Resuming after round 1" in said) == (
        place == "unfinished"
    )
    assert_same_run(ours / "coordinator", finished / "coordinator")
    for site in SITES:
        assert_same_weights(ours / site, finished / site)
        assert_predicts(finished / site, stored / f"table/{site}.csv", finished / f"{site}.csv")
        assert "update" in load_file(ours / site / "site.safetensors")
