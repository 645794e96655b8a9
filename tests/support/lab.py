"""The package's lab, with what only its own tests need."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import yaml

from fedmm.assembly import saved_run
from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.assembly.parties import aggregator_for
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.commands import predict
from fedmm.config.files import validate
from fedmm.config.trust import any_code
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.feed import Feed
from fedmm.federation.aggregators.base import weighed
from fedmm.federation.round_sum import weighted_mean
from fedmm.runs import folder
from fedmm.testing import lab
from fedmm.testing.lab import ON_CPU, StoredRun, run, two_processes
from fedmm.utils import storage
from fedmm.utils.hashing import rng_for
from fedmm.utils.processes import Processes

REPOSITORY = Path(__file__).parents[2]

# The toys are named as module:Class.
SavedRun = partial(saved_run.SavedRun, trust=any_code)
predict_table = partial(predict.predict_table, trust=any_code)

__all__ = [
    "ON_CPU",
    "REPOSITORY",
    "Lab",
    "SavedRun",
    "StoredRun",
    "fills_of",
    "predict_table",
    "run",
    "serve",
    "two_processes",
]


class Lab(lab.Lab):
    def __init__(self, tiny, folder):
        """With FedMVP as its paper and the oracles have it. The contract suite takes its defaults."""
        super().__init__(tiny, folder)
        self.file.write_text(f"extends: fedmvp-paper\n{self.file.read_text()}")

    def interrupt(self, overrides, write, output="run"):
        """Stop a run just before its n-th write of tensors, which comes after that round is logged."""
        writes = iter(range(1, write + 1))

        def counted(*arguments):
            if next(writes) == write:
                raise lab.Killed
            storage.write_tensors(*arguments)

        with patch.object(folder, "write_tensors", counted), pytest.raises(lab.Killed):
            self.train(*overrides, output=output)

    def encoders(self, *overrides):
        config = self.config(*overrides)
        return Encoders(config.encoders, config.cache_dir, Processes())

    def suite(self, grid, output="suite"):
        settings = {
            "output": str(self.folder / output),
            "base": yaml.safe_load(self.file.read_text()),
            "grid": grid,
        }
        (self.folder / "suite.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        return str(self.folder / "suite.yaml")

    def method(self, *overrides, rows=6):
        """An untrained method in eval mode, and a batch of training rows with their labels."""
        config, encoders = self.config(*overrides), self.encoders(*overrides)
        loaded, device = load_data(config), encoders.processes.device
        data = complete_data(config, loaded, encoders).completion.after
        task = task_for(config, loaded, encoders)
        method = method_to_train(config, task).to(device).eval()
        feed = Feed(method.inputs, 1, 0, device, objective=task.objective)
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
        return [f"completion.text={{name: toys:Scribe, log: {self.folder / log}}}"]


def fills_of(completion):
    """What each gap was given, in a form that can be compared."""
    return {
        row_id: (outcome.fill.picture and outcome.fill.picture.digest, outcome.fill.texts, outcome.fill.flaw)
        for row_id, outcome in completion.outcomes.items()
    }


def serve(state, updates, represent=None, **options):
    """The shared tensors after the server's part of a round."""
    aggregator = aggregator_for(validate({"aggregator": options}))
    if aggregator.needs_single_updates:
        return aggregator.aggregate(
            state, updates, SimpleNamespace(processes=Processes(), represent_probe=represent)
        )
    mean = weighted_mean((weighed(update, aggregator) for update in updates), state.shared, Processes())
    return aggregator.server_update(mean, state)
