"""A finished run, opened again to make predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from fedmm import registry
from fedmm.config import Config
from fedmm.config_files import validate
from fedmm.data.rows import Row
from fedmm.data.source import template_sets
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.feed import Feed
from fedmm.encoders.inputs import chunks
from fedmm.errors import UserError
from fedmm.evaluation.scoring import BATCH_SIZE
from fedmm.federation.inference import Inference
from fedmm.federation.state import from_tensors, read_from
from fedmm.hashing import torch_seeded
from fedmm.method import Method, Task
from fedmm.options import build
from fedmm.processes import Processes
from fedmm.storage import read_json, read_tensors


def build_method(
    config: Config, class_names: Sequence[str], encoders: Encoders, templates: Mapping[str, str] | None = None
) -> Method:
    """The method as it stands before the first round."""
    personalised = registry.find("scenario", config.scenario.name).personalised
    task = Task(class_names, encoders, templates or template_sets(), personalised)
    with torch_seeded(config.seed, "model"):
        method: Method = build("method", config.method, task)
    return method


class SavedRun:
    def __init__(self, folder: Path) -> None:
        results, processes = read_json(folder / "results.json"), Processes()
        config = validate(results["config"])
        encoders = Encoders(config.encoders, config.cache_dir, processes)
        method = build_method(config, results["classes"], encoders, results.get("templates")).to(
            processes.device
        )
        for setting, model in encoders.models().items():
            if model["revision"] != (trained_with := results["models"][setting]["revision"]):
                raise UserError(
                    f"{model['name']} has changed since the run in {folder} trained with it. "
                    f"Restore its revision {trained_with}."
                )
        self.state = from_tensors(read_tensors(folder / "model.safetensors")[0], 0, processes.device)
        # A client that never trained still has the private tensors that all began with.
        self.untrained = read_from(
            method, {name for name in method.trained() if name not in self.state.shared}
        )
        feed = Feed(method.inputs, 1, config.seed, processes.device)
        self.inference = Inference(method, feed, config.precision)

    def logits(self, rows: Sequence[Row], client: int | None = None) -> Tensor:
        """By a client's own model, or by the aggregate. The rows' gaps must be filled or masked."""
        self.inference.feed.prepare(fixed=rows)
        self.inference.load(self.untrained | self.state.model_of(client))
        return torch.cat([self.inference.logits(batch).cpu() for batch in chunks(rows, BATCH_SIZE)])
