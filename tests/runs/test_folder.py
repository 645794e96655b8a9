import json

import pytest
import torch
from filelock import FileLock

from fedmm import experiment
from fedmm.commands.complete import complete
from fedmm.config.files import load_config
from fedmm.data.sources import demo
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("settings", "write"),
    [
        (["encoders.views=live", "federation.participation=0.67"], 3),
        (["method={name: toys:Linear, private_bias: true}", "aggregator=fedadam"], 3),
        (["method=toys:Linear"], 1),
        (["method=toys:Linear"], 4),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(lab, monkeypatch, settings, write):
    settings = [*settings, "federation.rounds=3", "missing.ratio=0.3"]
    whole = lab.train(*settings, output="whole")
    lab.interrupt(settings, write)
    logged = (lab.folder / "run/rounds.jsonl").read_text().splitlines()
    resumed = lab.train(*settings)
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
    for column in ("round", "clients", "loss", "metrics", "communicated_values"):
        assert resumed.column(column) == whole.column(column)
    assert resumed.rounds[: write - 1] == [json.loads(line) for line in logged[: write - 1]]  # not run again


def test_resuming_with_other_settings_or_data_is_refused(lab, monkeypatch):
    lab.interrupt([], 2)
    before = contents(lab.folder / "run")
    with pytest.raises(UserError, match=r"optim\.lr was 0\.003 and is now 0\.1"):
        lab.train("optim.lr=0.1")
    monkeypatch.setattr(demo, "SIDE", 64)
    monkeypatch.setattr(demo, "example_of", demo.example_of.__wrapped__)  # past conftest's cache
    with pytest.raises(UserError, match="have changed since it began: the split"):
        lab.train()
    assert contents(lab.folder / "run") == before


def test_a_damaged_checkpoint_is_named(lab, monkeypatch):
    lab.interrupt([], 2)
    (lab.folder / "run/checkpoint.safetensors").write_text("rubble")
    with pytest.raises(UserError, match=r"checkpoint\.safetensors is damaged"):
        lab.train()


def test_a_finished_run_is_summed_up_and_never_overwritten(lab, capsys):
    folder = lab.train("missing.ratio=0.5").folder
    before = contents(folder)
    capsys.readouterr()
    experiment.train(load_config([str(folder / "config.yaml"), f"cache_dir={lab.folder / 'elsewhere'}"]))
    assert "already finished" in (said := capsys.readouterr().out) and "Macro-F1" in said
    complete(lab.config("missing.ratio=0.5"))
    with pytest.raises(UserError, match="seed was 0 and is now 1"):
        lab.train("missing.ratio=0.5", "seed=1")
    assert contents(folder) == before


def test_the_saved_config_repeats_the_run(lab):
    first = lab.train("missing.ratio=0.5", "partition={name: shards, shards: 6}")
    again = experiment.train(
        load_config([str(first.folder / "config.yaml"), f"output={lab.folder / 'again'}"])
    )
    assert (again.metrics, again.fingerprints) == (
        first.results["metrics"],
        first.results["fingerprints"],
    )


def test_complete_does_not_finish_or_pin_a_run(lab):
    complete(lab.config("missing.ratio=0.25", *lab.scribe()))
    assert not (lab.folder / "run/results.json").exists()
    completion = lab.train("missing.ratio=0.5", *lab.scribe()).completion
    assert (completion["reused"]["text"], completion["generated"]["text"]) == (3, 3)


def test_two_runs_cannot_share_a_folder(lab):
    with FileLock(lab.folder / "run/.lock"), pytest.raises(UserError, match="Another command is writing"):
        lab.train()


def test_the_users_own_files_are_not_overwritten(lab):
    lab.file = lab.file.rename(lab.folder / "config.yaml")
    with pytest.raises(UserError, match=r"would overwrite config\.yaml"):
        lab.train(output=".")


def test_a_newer_format_is_not_misread(lab):
    run = lab.train()
    (run.folder / "results.json").write_text(json.dumps(run.results | {"format": 3}))
    with pytest.raises(UserError, match="has format 3"):
        lab.train()
