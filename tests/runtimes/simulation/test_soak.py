"""Runs and launches that die. `make soak` runs these, with twenty kills at random moments."""

import multiprocessing
import os
import random
import signal
import sys
import time

import pytest
import torch
from doomed import train
from lab import ON_CPU, REPOSITORY, StoredRun, run, two_processes
from toys import scribe_log

from fedmm.suites.runner import compare

pytestmark = pytest.mark.soak
KILLS = int(os.environ.get("FEDMM_KILLS", "2"))
KINDS = {
    "fedotp": [
        "method=fedotp",
        "scenario=personalised",
        "aggregator=fedadam",
        "federation.participation=0.67",
    ],
    "fedmvp": ["aggregator=fedyogi", "encoders.views=2"],
}


class Trials:
    """Each run is forked from a server that has done the imports, so a kill lands in the work itself."""

    def __init__(self, lab):
        self.lab, self.forks, self.unbroken = lab, multiprocessing.get_context("forkserver"), {}
        self.forks.set_forkserver_preload(["doomed"])
        self.common = ["missing.ratio=0.5", "federation.rounds=8", *lab.diffusion(), *lab.blip()]
        self.common.append("completion.image.batch_size=1")  # pictures are exact only within one batching

    def start(self, kind, output):
        words = self.lab.words(
            *self.common, *KINDS[kind], f"cache_dir={self.lab.folder / output}-cache", output=output
        )
        process = self.forks.Process(target=train, args=(words,))
        process.start()
        return process

    def finish(self, kind, output):
        process = self.start(kind, output)
        started = time.perf_counter()
        process.join(200)
        assert process.exitcode == 0
        return StoredRun(self.lab.folder / output), time.perf_counter() - started

    def kill(self, kind, output, rng):
        """Kill a run at a random moment of its work. One that gets to its end first is no trial."""
        for attempt in range(10):
            process = self.start(kind, name := f"{output}-{attempt}")
            process.join(rng.uniform(0, self.unbroken[kind][1]))
            process.kill()
            process.join()
            if process.exitcode == -signal.SIGKILL and not (self.lab.folder / name / "results.json").exists():
                return name
        pytest.fail("no run was killed before its end")

    def phase(self, output):
        marks = {"training": "/rounds.jsonl", "encoding": "-cache/features", "completion": "-cache/fills"}
        return next(
            (name for name, mark in marks.items() if (self.lab.folder / (output + mark)).exists()), "start"
        )


def test_runs_killed_at_random_moments_resume_to_the_unbroken_runs_weights(lab, capsys, monkeypatch):
    monkeypatch.setenv(
        "PYTHONPATH", str(REPOSITORY / "tests/support")
    )  # or the server silently preloads nothing
    trials, rng, phases = Trials(lab), random.Random(0), []
    for number in range(KILLS):
        kind = list(KINDS)[number % len(KINDS)]
        if kind not in trials.unbroken:
            trials.unbroken[kind] = trials.finish(kind, kind)
        output = trials.kill(kind, f"killed{number}", rng)
        phases.append(trials.phase(output))
        (resumed, _), (whole, _) = trials.finish(kind, output), trials.unbroken[kind]
        torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
        assert [resumed.column(key) for key in ("loss", "metrics")] == [
            whole.column(key) for key in ("loss", "metrics")
        ]
    assert any(name.endswith("local_context") for name in trials.unbroken["fedotp"][0].weights)
    with capsys.disabled():
        print(f"\nKilled in: { {phase: phases.count(phase) for phase in sorted(set(phases))} }")


def test_a_process_that_dies_ends_the_launch(lab):
    words = lab.words("missing={ratio: 0.2, image_share: 0}", *lab.scribe(), "completion.text.die_rank=1")
    launch = lab.drive([["train", *words]], two_processes(), **ON_CPU)
    assert launch.returncode != 0
    assert "SIGKILL" in launch.stderr


WATCHED = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("CONNECTION", event, arguments)
        raise OSError("no connection may be made")
sys.addaudithook(refuse)
import fedmm
from fedmm.cli import app
app(["inspect", *sys.argv[1:]], standalone_mode=False)
print(fedmm.run(*sys.argv[1:]).predict(text="red"))
"""


def test_a_run_on_local_models_makes_no_connection(lab):
    words = lab.words("missing.ratio=0.2", *lab.diffusion(), *lab.blip(), "trackers=[tensorboard]")
    finished = run([sys.executable, "-c", WATCHED, *words], HF_HUB_OFFLINE="0")
    assert "Prediction(" in finished.stdout, finished.stderr
    assert "CONNECTION" not in finished.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="with GPUs these processes would form a group")
def test_processes_that_form_no_group_stop_before_writing(lab):
    launch = run(
        [*two_processes(), str(REPOSITORY / "fedmm/train.py"), *lab.words()], GLOO_SOCKET_IFNAME="lo"
    )
    assert launch.returncode != 0
    assert "did not form one group" in launch.stderr
    assert [path.name for path in lab.folder.iterdir()] == ["tiny.yaml"]


def test_a_killed_completion_goes_on_where_it_stopped(lab):
    settings = ["missing.ratio=1", *lab.diffusion()]
    killed = lab.drive([["complete", *lab.words(*settings, *lab.scribe(), "completion.text.die_after=4")]])
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    restarted = lab.complete(*settings, *lab.scribe())
    assert restarted.summary()["reused"] == {"image": 12, "text": 4}
    assert len(scribe_log(lab.folder / "scribe.log")) == 12

    unbroken = lab.complete(*settings, *lab.scribe("other.log"), f"cache_dir={lab.folder / 'other'}")
    for again, first in zip(restarted.after.train, unbroken.after.train, strict=True):
        assert again.texts == first.texts
        # The other process may have had other threads, and so other rounding.
        pixels = [torch.tensor(list(row.picture.decode().tobytes())) for row in (again, first)]
        torch.testing.assert_close(*pixels, atol=1, rtol=0)


def test_two_processes_share_a_suite_and_give_the_table_that_one_does(lab, no_pages):
    grid = {"missing.ratio": [0.3, 0.6], "method": ["promptfl", "fedmvp"], "seed": [0, 1]}
    blip = [*lab.blip(), "completion.text.caption_model=null"]
    launch = run([*two_processes(), "-m", "fedmm", "compare", lab.suite(grid, "two"), *blip], **ON_CPU)
    assert launch.returncode == 0, launch.stderr
    assert launch.stdout.count(": started") == 8
    compare([lab.suite(grid, "one"), *blip, f"cache_dir={lab.folder / 'own'}"])
    assert (lab.folder / "two/table.md").read_text() == (lab.folder / "one/table.md").read_text()

    def work(output):
        runs = [StoredRun(folder) for folder in (lab.folder / output).glob("method=*")]
        encoded = sum(counts["encoded"] for each in runs for counts in each.results["features"].values())
        return encoded, sum(each.completion["generated"]["text"] for each in runs)

    assert work("two") == work("one")
    assert all("Report:" in log.read_text() for log in (lab.folder / "two").glob("*/log.txt"))
