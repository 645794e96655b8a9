"""Runs several experiments in one launch, since a launch takes longer than a tiny experiment."""

import gc
import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from fedmm import experiment
from fedmm.commands.complete import complete
from fedmm.config.files import load_config
from fedmm.testing.lab import without_pages
from fedmm.utils.processes import disband

COMMANDS: dict[str, Callable[..., object]] = {"train": experiment.train, "complete": complete}

if __name__ == "__main__":
    gc.disable()  # it would walk all the imported libraries again and again
    torch.set_num_threads(1)
    with without_pages():
        for command, *words in json.loads(Path(sys.argv[1]).read_bytes()):
            COMMANDS[command](load_config(words))
            gc.freeze()
    disband()
