"""Runs several experiments in one launch, since a launch takes longer than a tiny experiment."""

import gc
import json
import sys
from pathlib import Path

import torch

from fedmm import experiment
from fedmm.config.files import load_config
from fedmm.testing.lab import without_pages
from fedmm.utils.processes import disband

if __name__ == "__main__":
    gc.disable()  # it would walk all the imported libraries again and again
    torch.set_num_threads(1)
    with without_pages():
        for command, *words in json.loads(Path(sys.argv[1]).read_bytes()):
            getattr(experiment, command)(load_config(words))
            gc.freeze()
    disband()
