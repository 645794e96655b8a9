"""Tiny experiments in a temporary folder."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import toys  # noqa: F401
import yaml
from safetensors.torch import load_file

from fedmm import experiment, run_folder
from fedmm.config_files import load_config
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.feed import Feed
from fedmm.hashing import rng_for
from fedmm.preparation import complete_data, load_data
from fedmm.processes import Processes

REPOSITORY = Path(__file__).parent.parent


ON_CPU = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


class Killed(BaseException):
    pass


class Lab:
    def __init__(self, tiny, folder):
        self.tiny, self.folder = tiny, folder
        self.file = folder / "tiny.yaml"
        settings = {
            "cache_dir": str(folder / "cache"),
            "data": {"name": "demo", "classes": 3, "rows_per_class": 10},
            "encoders": {
                "image": tiny["vit"],
                "text": tiny["bert"],
                "vilt": tiny["vilt"],
                "clip": tiny["clip"],
                "grid": 2,
            },
            "federation": {"clients": 3, "rounds": 2},
            "method": {"name": "fedmvp", "common_width": 16, "latent_width": 16},
            "optim": {"batch_size": 4, "lr": 0.003},
            "trackers": [],
        }
        self.file.write_text(yaml.safe_dump(settings))

    def words(self, *overrides, output="run"):
        return [str(self.file), f"output={self.folder / output}", *overrides]

    def config(self, *overrides, output="run"):
        return load_config(self.words(*overrides, output=output))

    def encoders(self, *overrides):
        config = self.config(*overrides)
        return Encoders(config.encoders, config.cache_dir, Processes())

    def train(self, *overrides, output="run"):
        experiment.train(self.config(*overrides, output=output))
        return Run(self.folder / output)

    def suite(self, grid, output="suite"):
        settings = {
            "output": str(self.folder / output),
            "base": yaml.safe_load(self.file.read_text()),
            "grid": grid,
        }
        (self.folder / "suite.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        return str(self.folder / "suite.yaml")

    def interrupt(self, overrides, write, output="run"):
        """Stop a run just before its n-th write of tensors, which comes after that round is logged."""
        writes, plain = [], run_folder.write_tensors

        def counted(*arguments):
            writes.append(1)
            if len(writes) == write:
                raise Killed
            plain(*arguments)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            patch.setattr(run_folder, "write_tensors", counted)
            self.train(*overrides, output=output)

    def method(self, *overrides, rows=6):
        """An untrained method in eval mode, and a batch of training rows with their labels."""
        config, encoders = self.config(*overrides), self.encoders(*overrides)
        loaded, device = load_data(config), encoders.processes.device
        data = complete_data(config, loaded, encoders).completion.after
        method = experiment.method_for(config, loaded, encoders).to(device).eval()
        feed = Feed(method.inputs, 1, 0, device)
        feed.prepare(training=data.train)
        return method, next(feed.epoch(data.train, rows, rng_for("lab")))

    def complete(self, *overrides):
        config = self.config(*overrides)
        return complete_data(config, load_data(config), self.encoders(*overrides)).completion

    def diffusion(self, model="sd", name="diffusion"):
        return [f"completion.image={{name: {name}, model: {self.tiny[model]}, steps: 2, size: 16}}"]

    def blip(self):
        models = f"vqa_model: {self.tiny['vqa']}, caption_model: {self.tiny['captioner']}"
        return [f"completion.text={{name: blip, {models}}}"]

    def scribe(self, log="scribe.log"):
        return [f"completion.text={{name: scribe, log: {self.folder / log}}}"]

    def drive(self, jobs, launcher=(sys.executable,), **environment):
        """Run `[command, *words]` jobs in another process, or in a launch."""
        plan = self.folder / "jobs.json"
        plan.write_text(json.dumps(jobs))
        return run([*launcher, str(REPOSITORY / "tests" / "driver.py"), str(plan)], **environment)


class Run:
    def __init__(self, folder):
        self.folder = folder
        self.results = json.loads((folder / "results.json").read_text())
        self.completion = json.loads((folder / "completion.json").read_text())
        self.rounds = [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
        self.weights = load_file(folder / "model.safetensors")

    def column(self, name):
        return [record[name] for record in self.rounds]


def run(command, cwd=None, timeout=280, **environment):
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=timeout
    )


def two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    return [
        *(sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"),
        *("--num_machines", "1", "--main_process_ip", "127.0.0.1", "--main_process_port", str(port)),
    ]


def fills_of(completion):
    """What each gap was given, in a form that can be compared."""
    return {
        row_id: (outcome.fill.picture and outcome.fill.picture.digest, outcome.fill.texts, outcome.fill.flaw)
        for row_id, outcome in completion.outcomes.items()
    }
