"""Runs several experiments in one launch, since a launch takes longer than a tiny experiment."""

import json
import sys
from pathlib import Path

import torch
import toys  # noqa: F401

from fedmm import experiment
from fedmm.config_files import load_config
from fedmm.processes import disband

torch.set_num_threads(1)
experiment.render_page = lambda *_: ""  # slower than a tiny run
for command, *words in json.loads(Path(sys.argv[1]).read_text()):
    getattr(experiment, command)(load_config(words))
disband()
