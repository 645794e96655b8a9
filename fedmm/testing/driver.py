"""Runs several experiments in one launch, since a launch takes longer than a tiny experiment."""

import gc
import json
import sys
from importlib import import_module
from pathlib import Path

import torch

from fedmm import experiment
from fedmm.config_files import load_config
from fedmm.processes import disband
from fedmm.testing.lab import without_pages

if __name__ == "__main__":
    gc.disable()  # it would walk all the imported libraries again and again
    plan = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    for module in plan["imports"]:
        import_module(module)
    torch.set_num_threads(1)
    with without_pages():
        for command, *words in plan["jobs"]:
            getattr(experiment, command)(load_config(words))
            gc.freeze()
    disband()
