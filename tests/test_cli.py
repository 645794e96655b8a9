import sys

import pytest
import torch
from lab import run
from typer.testing import CliRunner

from fedmm import registry
from fedmm.cli import app


@pytest.fixture
def fedmm(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, list(words), catch_exceptions=False)


@pytest.mark.parametrize("word", ["--help", "list"])
def test_help_and_list_do_not_import_torch(word):
    result = run([sys.executable, "-X", "importtime", "-m", "fedmm", word])
    assert result.returncode == 0 and "method" in result.stdout.lower()
    assert "typer" in result.stderr and "torch" not in result.stderr


def test_every_listed_part_exists(fedmm):
    listing = fedmm("list").stdout
    for kind, parts in registry.PARTS.items():
        for name in parts:
            assert f"  {name} " in listing and registry.find(kind, name).Options
    assert "  fedmvp-cub200 " in listing


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "method=fedmpv"], "Did you mean 'fedmvp'"),
        (["train", "fedmvp-cub200"], "CUB_200_2011/images.txt"),
        (["complete", "absent.yaml"], "neither a file nor a preset"),
        (
            ["inspect", "federation.clients=100", "partition={name: dirichlet, alpha: 0.01}"],
            "federation.clients",
        ),
    ],
)
def test_a_mistake_ends_in_one_message_and_leaves_nothing(fedmm, tmp_path, words, message):
    result = fedmm(*words)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: ") and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_ends_in_one_message(fedmm, lab):
    result = fedmm("train", *lab.words(output="tiny.yaml/run"))
    assert result.exit_code == 1 and "Check the path" in result.stderr


def test_running_out_of_gpu_memory_ends_in_one_message(fedmm, monkeypatch):
    def exhaust(_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("fedmm.experiment.train", exhaust)
    result = fedmm("train")
    assert result.exit_code == 1 and "batch_size" in result.stderr


def test_inspect_shows_the_realised_gaps_and_loads_no_model(fedmm):
    output = fedmm("inspect", "encoders.image=absent", "completion.text.vqa_model=absent").stdout
    assert "synthetic" in output
    assert "65 complete, 51 with no image, 28 with no text" in output
