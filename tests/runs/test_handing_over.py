"""A run folder may be handed over: only its page of examples holds rows, and only its owner reads that."""

import json
import os
import stat

import pytest
import torch
from consortium import MARKER, SITES, Consortium, command, holds_marker
from safetensors.torch import load_file
from surveys import save

from fedmm import Fill
from fedmm.utils import cache

NOISY = ["completion={image: retrieval, text: retrieval}", "data.bad_images=gap"]


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def sites(lab):
    return Consortium(lab, method="gaussian")


@pytest.fixture
def table(sites):
    """Some labels are wrong, a test row repeats a training row, and an image is absent."""
    rows = [row | {"label": "red"} if n % 7 == 0 else row for n, row in enumerate(sites.records)]
    rows += [next(row for row in rows if row["split"] == "train") | {"split": "test"}]
    rows += [rows[0] | {"image": f"{MARKER}-absent.png", "text": f"lost {MARKER}"}]
    return save(sites.folder / "tables/rows.csv", rows)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def shows_an_image(page):
    return "data:image/jpeg" in page.read_text()


@pytest.mark.parametrize("is_private", [False, True])
def test_only_the_page_of_examples_holds_rows_and_privacy_leaves_it_out(sites, table, is_private):
    run, scores = sites.folder / "run", sites.folder / "scores"
    words = [sites.plan, f"data.root={table}", f"output={run}", *NOISY, "trackers=[tensorboard]"]
    command("complete", *words)
    assert holds_marker(run) == [run / "examples.html"]
    words += ["privacy.epsilon=1", "completion={image: placeholder, text: placeholder}"] if is_private else []
    assert MARKER in command("inspect", *words)
    assert f"as a training row: {MARKER}" in command("train", *words)
    command("evaluate", run, table, "data.bad_images=gap", "--out", scores)

    for folder in (run, scores):
        page = folder / "examples.html"
        assert holds_marker(folder) == ([] if is_private else [page])
        assert [each for each in folder.glob("*.html") if shows_an_image(each)] == holds_marker(folder)
        assert not page.exists() if is_private else mode_of(page) == 0o600
        assert "have the same" in " ".join(json.loads((folder / "results.json").read_text())["data_notes"])
    (run / "examples.html").unlink(missing_ok=True)
    command("predict", run, table, "data.bad_images=gap", "--out", sites.folder / "answers.csv")
    assert "already finished" in command("train", *words)


def test_an_unfinished_run_and_a_suites_logs_hold_no_row(sites, table, lab, no_figures):
    words = ["data=table", f"data.root={table}", *NOISY, "method=linear"]
    lab.interrupt(words, write=3)  # after the last checkpoint
    assert holds_marker(lab.folder / "run") == [lab.folder / "run/examples.html"]
    lab.train(*words)
    assert "Said <b>" in (lab.folder / "run/examples.html").read_text()

    assert f"{MARKER}-absent.png" in command("compare", lab.suite({"missing.test_ratio": [0, 0.5]}), *words)
    assert [path.name for path in holds_marker(lab.folder / "suite")] == ["examples.html"] * 2


def test_a_generators_reason_that_names_its_row_is_kept_for_the_examples(table, lab, monkeypatch):
    def generate(self, jobs):
        return [Fill(flaw=f"cannot read {job.gap.row.picture.name}") for job in jobs]

    monkeypatch.setattr("toys.Scribe.generate", generate)
    run = lab.train(
        "data=table", f"data.root={table}", "data.bad_images=gap", "method=gaussian", *lab.scribe()
    )
    assert run.completion["failed"] and holds_marker(run.folder) == [run.folder / "examples.html"]


@pytest.mark.parametrize("words", [[], ["method.calibration=sums"], ["aggregator=local"]], ids=str)
def test_a_model_holds_no_class_mean_and_no_count(lab, no_pages, words):
    run = lab.train("method=gaussian", "data.shots=4", *words)
    by_kind = {
        kind: [each for name, each in run.weights.items() if name.endswith(kind)]
        for kind in (".means", ".counts")
    }
    assert by_kind[".means"] and not any(each.any() for each in by_kind[".means"])
    assert set(torch.cat(by_kind[".counts"]).tolist()) <= {0, 1}


def test_a_combined_model_does_not_give_one_site_the_others_sums(sites):
    files = [sites.folder / f"{site}.fedmm" for site in SITES[:2]]
    for site, file in zip(SITES, files, strict=False):
        command("contribute", sites.plan, sites.table(site), "--out", file)
    command("combine", sites.plan, *files, "--out", sites.folder / "run")
    ours, theirs = map(load_file, files)
    counts = ours["image/counts"] + theirs["image/counts"]
    means = ((ours["image/sums"] + theirs["image/sums"]) / counts[:, None]).float()
    for value in load_file(sites.folder / "run/model.safetensors").values():
        assert value.shape != counts.shape or not torch.allclose(value.double(), counts)
        assert value.shape != means.shape or (value - means).abs().amax(1).min() > 0.01


def test_what_holds_rows_features_or_sums_is_the_owners_alone(sites, table, no_pages):
    out = sites.folder / "out"
    out.mkdir()
    words = [sites.plan, f"data.root={table}", f"output={out / 'run'}", *NOISY]
    command("complete", *words, "--export", out / "export")
    command("train", *words)
    command("predict", out / "run", table, "data.bad_images=gap", "--out", out / "answers.csv")
    command("contribute", sites.plan, sites.table("Alta"), "--out", out / "exact.fedmm")
    command("contribute", sites.plan, sites.table("Alta"), "privacy.epsilon=8", "--out", out / "noised.fedmm")
    command("invite", sites.plan, "A", "B", "--address", "127.0.0.1:18002", "--out", out / "keys")

    private = [path for path in out.iterdir() if path.name != "run"] + [sites.folder / "cache"]
    private += [path for top in private for path in top.rglob("*")]
    assert {"features", "fills", "trained", "predictions"} <= {path.name for path in private}
    assert [path for path in private if mode_of(path) & 0o077] == []
    assert mode_of(out / "run/results.json") == 0o644


def test_a_folder_that_the_user_opened_to_a_group_stays_so(sites):
    for name in ("cache", "team"):
        (sites.folder / name).mkdir(0o750)
    command("contribute", sites.plan, sites.table("Alta"), "--out", sites.folder / "team/a.fedmm")
    shards = list((sites.folder / "cache").rglob("*.safetensors"))
    assert {mode_of(path) for path in (*shards, sites.folder / "team/a.fedmm")} == {0o640}
    assert {mode_of(path) for path in (sites.folder / "cache", shards[0].parent)} == {0o750}


def test_the_default_cache_that_was_left_open_is_closed(lab, no_pages, monkeypatch):
    (lab.folder / "cache").mkdir(0o755)
    monkeypatch.setattr(cache, "DEFAULT_CACHE", lab.folder / "cache")
    lab.train("method=gaussian")
    assert mode_of(lab.folder / "cache") == 0o700
