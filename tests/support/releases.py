"""Opening what a release stored, and holding today's runs to it."""

import json
import shutil
from pathlib import Path

import pandas
import pytest
import torch
from consortium import command
from safetensors import safe_open
from safetensors.torch import load_file, save_file

COMPAT = Path(__file__).parents[1] / "compat"
NO_LONGER_STORED = (".means", ".counts", ".influence")  # of a gaussian model
ADDED = "familiarity."


def unpack(release, folder):
    """A copy whose files name their new place, and are otherwise as they were written."""
    stored = shutil.copytree(COMPAT / release / "stored", folder / "stored")
    if not (stored / "models").exists():
        shutil.copytree(COMPAT / "release_1/stored/models", stored / "models")

    def moved(text):
        return text.replace("/fixtures/stored", stored.as_posix())

    for pattern in ("*.yaml", "results.json", "commands.json", "*.invitation"):
        for file in stored.rglob(pattern):
            file.write_text(moved(file.read_text()))
    for file in stored.rglob("checkpoint.safetensors"):
        with safe_open(COMPAT / release / file.relative_to(folder), "pt") as opened:
            tensors, record = opened.get_tensors(), opened.metadata()["fedmm"]
        save_file(tensors, file, {"fedmm": moved(record)})
    return stored


def rounds_of(folder):
    return [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]


def assert_same_weights(ours, released):
    """Up to the rounding of another processor."""
    weights = [load_file(folder / "model.safetensors") for folder in (ours, released)]
    kept = [
        {
            name: each
            for name, each in own.items()
            if not name.endswith(NO_LONGER_STORED) and ADDED not in name
        }
        for own in weights
    ]
    torch.testing.assert_close(*kept, rtol=1e-3, atol=1e-4)


def without_absent_labels(figures):
    """Less the figures that are of so few rows that a label is absent, which then counted 0 in macro-F1."""
    changed = ("no_image_macro_f1", "no_text_macro_f1", "interval")
    if not isinstance(figures, dict):
        return figures
    return {key: without_absent_labels(own) for key, own in figures.items() if key not in changed}


def assert_same_run(ours, released):
    assert_same_weights(ours, released)
    added = sum(own.numel() for name, own in load_file(ours / "model.safetensors").items() if ADDED in name)
    for now, then in zip(rounds_of(ours), rounds_of(released), strict=True):
        exchanges = 1 if released.name == "multi_label" else 2  # in each, the larger model is broadcast
        then["communicated_values"] += exchanges * len(then["clients"]) * added
        if released.name == "multi_label":
            then = without_absent_labels(then)
        assert now.keys() >= then.keys()
        assert now["losses"] == pytest.approx(then["losses"], rel=1e-3)
        for key in ("clients", "communicated_values", "metrics", "validation", "by_client"):
            assert_holds(now[key], then[key])
        if released.name != "local":  # there, the first release gave a site the mean of all the sites' models
            assert_holds(now["by_site"], then["by_site"])


def assert_holds(now, then):
    """A later release may add keys."""
    if isinstance(then, dict | list):
        assert isinstance(then, dict) or len(now) == len(then)
        for key in then if isinstance(then, dict) else range(len(then)):
            assert_holds(now[key], then[key])
    else:
        assert now == pytest.approx(then, abs=2e-4)  # a calibration error is rounded to four places


def assert_predicts(run, table, expected, *words):
    out = expected.with_name("again.csv")
    command("predict", run, table, "--out", out, *words)
    found = pandas.read_csv(out)
    if any(ADDED in name for name in load_file(run / "model.safetensors")):  # it was fitted today
        assert found.pop("unfamiliar").dropna().isin([True, False]).all()
    pandas.testing.assert_frame_equal(found, pandas.read_csv(expected), atol=1e-4)
    out.unlink()
