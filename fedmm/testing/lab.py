"""Tiny experiments in a temporary folder."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from safetensors.torch import load_file

from fedmm import experiment
from fedmm.config.files import load_config
from fedmm.config.schema import Config

ON_CPU = {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1"}
ON_CPU["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"


class Killed(BaseException):
    pass


class StoredRun:
    """A run folder's files, read directly."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.results = json.loads((folder / "results.json").read_bytes())
        self.completion = json.loads((folder / "completion.json").read_bytes())
        self.rounds = [json.loads(line) for line in (folder / "rounds.jsonl").read_bytes().splitlines()]
        self.weights = load_file(folder / "model.safetensors")

    def column(self, name: str) -> list[Any]:
        return [record[name] for record in self.rounds]


class Lab:
    def __init__(self, tiny: Mapping[str, str], folder: Path) -> None:
        self.tiny, self.folder = tiny, folder
        self.file = folder / "tiny.yaml"
        models = {"image": tiny["vit"], "text": tiny["bert"], "vilt": tiny["vilt"], "clip": tiny["clip"]}
        settings = {
            "cache_dir": str(folder / "cache"),
            "data": {"name": "demo", "classes": 3, "rows_per_class": 10},
            "encoders": {**models, "grid": 2},
            "federation": {"clients": 3, "rounds": 2},
            "method": {"name": "fedmvp", "common_width": 16, "latent_width": 16},
            "optim": {"batch_size": 4, "lr": 0.003},
            "trackers": [],
        }
        self.file.write_text(yaml.safe_dump(settings))

    def words(self, *overrides: str, output: str = "run") -> list[str]:
        return [str(self.file), f"output={self.folder / output}", *overrides]

    def config(self, *overrides: str, output: str = "run") -> Config:
        return load_config(self.words(*overrides, output=output))

    def train(self, *overrides: str, output: str = "run") -> StoredRun:
        experiment.train(self.config(*overrides, output=output))
        return StoredRun(self.folder / output)

    def drive(
        self, jobs: Sequence[Sequence[str]], launcher: Sequence[str] = (sys.executable,), **environment: str
    ) -> subprocess.CompletedProcess[str]:
        """Run `[command, *words]` jobs in another process, or in a launch."""
        plan = self.folder / "jobs.json"
        plan.write_text(json.dumps(jobs))
        command = [*launcher, "-m", "fedmm.testing.driver", str(plan)]
        return run(command, None, 280, **{"PYTHONPATH": os.pathsep.join(sys.path), **environment})


def without_pages() -> Any:
    """Drawing a run's plots takes longer than a tiny run."""
    return patch.multiple(experiment, render_page=lambda *_: "", render_examples=lambda *_: None)


def run(
    command: Sequence[str], cwd: Path | None = None, timeout: float = 280, **environment: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=timeout
    )


def two_processes() -> list[str]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    return [
        *(sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"),
        *("--num_machines", "1", "--main_process_ip", "127.0.0.1", "--main_process_port", str(port)),
    ]
