"""A finished run, opened again to make predictions. It needs its folder and its models, but not its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from fedmm import registry
from fedmm.config.files import nested, read_overrides, validate
from fedmm.config.schema import flatten, overlay
from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.data.tables.pairs import Reading
from fedmm.data.tables.reading import key_of
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.inference import BATCH_SIZE, Inference
from fedmm.federation.state import from_tensors
from fedmm.method import Tensors, read_from
from fedmm.runs.assembly import inference_for
from fedmm.runs.preparation import build_method, fill_gaps
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.processes import Processes
from fedmm.utils.storage import read_json, read_tensors


@dataclass(frozen=True)
class Prediction:
    label: str
    probability: float
    probabilities: Mapping[str, float]


class SavedRun:
    def __init__(self, folder: Path, overrides: Sequence[str] = ()) -> None:
        """`overrides` say how to read a table, where models and the cache now are, and how to fill gaps."""
        self.folder, self.processes = folder, Processes()
        try:
            self.results = read_json(folder / "results.json")
            tensors = read_tensors(folder / "model.safetensors")[0]
        except (FileNotFoundError, NotADirectoryError) as error:
            raise UserError(f"{folder} is not a finished run ({error}). Give the output of one.") from error
        except (ValueError, SafetensorError) as error:
            raise UserError(f"The run in {folder} is damaged ({error}). Copy it again.") from error
        self.state = from_tensors(tensors, 0, self.processes.device)

        changes, settings = read_overrides(overrides), self._pinned_settings()
        allowed = ("cache_dir", "precision", "completion", *self.results["models"])
        allowed += tuple(f"data.{key}" for key in Reading.model_fields)
        for key in (key for key, _ in flatten(changes) if not key.startswith(allowed)):
            raise UserError(f"{key} cannot change once a run is trained. These can: {', '.join(allowed)}.")
        as_trained = {"columns": settings["data"]["columns"]} if "columns" in settings["data"] else {}
        self.reading = validate(overlay(as_trained, changes.get("data", {})), Reading, "data.")
        self.renamed_columns = list(changes.pop("data", {}).get("columns") or ())
        self.config = validate(overlay(settings, changes))
        self.encoders = Encoders(self.config.encoders, self.config.cache_dir, self.processes)
        self.modalities = tuple(self.results.get("modalities") or self.config.modalities)
        numbers = range(self.config.federation.clients)
        self.clients: list[str] = self.results.get("sites") or [str(number) for number in numbers]
        self._numbers = {key_of(name): number for number, name in enumerate(self.clients)}
        self._numbers |= {name: number for number, name in enumerate(self.clients)}

    def _pinned_settings(self) -> dict[str, Any]:
        settings = self.results["config"]
        for setting, model in self.results["models"].items():
            if not Path(model["name"]).is_absolute():  # a hub model may have moved on since
                pinned = f"{model['name'].partition('@')[0]}@{model['revision']}"
                settings = overlay(settings, nested(setting, pinned))
        is_here = Path(settings["cache_dir"]).is_dir()  # the run may come from another machine
        return {key: value for key, value in settings.items() if key != "cache_dir" or is_here}

    @cached_property
    def _loaded(self) -> tuple[Inference, Tensors]:
        """The method, and the private tensors that a client has until it trains."""
        config, results, device = self.config, self.results, self.processes.device
        names, templates = results["classes"], results.get("templates")
        method = build_method(config, names, self.encoders, templates, self.modalities).to(device)
        for setting, model in self.encoders.models().items():
            if model["revision"] != (trained := results["models"][setting])["revision"]:
                raise UserError(
                    f"{model['name']} is not the model that the run in {self.folder} was trained with. "
                    f"Set {setting} to an unchanged copy of {trained['name']}."
                )
        untrained = read_from(method, method.trained().keys() - self.state.shared.keys())
        return inference_for(config, method, device), untrained

    @property
    def is_personal(self) -> bool:
        return bool(self.state.owners)

    @property
    def client_advice(self) -> str:
        return f"Name one with --client, or in the table's client column: {first_few(self.clients, 10)}."

    def client_named(self, name: str | None) -> int | None:
        """None stands for the shared model, if the clients' own tensors leave a whole one."""
        if name is None:
            if any(own.keys() - self.state.shared.keys() for own in self.state.private.values()):
                raise UserError(f"In this run every client has its own model. {self.client_advice}")
            return None
        if (number := self._numbers.get(name, self._numbers.get(key_of(name)))) is None:
            raise UserError(f"The run has no client '{name}'. {self.client_advice}")
        return number

    def logits(self, rows: Sequence[Row], client: int | None = None) -> Tensor:
        """By a client's own model, or by the aggregate. The rows' gaps must be filled or masked."""
        inference, untrained = self._loaded
        inference.feed.prepare(fixed=rows)
        inference.load(untrained | self.state.model_of(client))
        logits = []
        with progress("Predicting", len(rows), "row", keep=False) as bar:
            for batch in chunks(rows, BATCH_SIZE):
                logits.append(inference.logits(batch).cpu())
                bar.update(len(batch))
        return torch.cat(logits)

    def predict(
        self, rows: Sequence[Row], client: int | None = None, classes: Sequence[str] | None = None
    ) -> list[Prediction | None]:
        """Gaps are filled as the test rows' were. None is for a row with nothing that the method reads."""
        names, method = self.results["classes"], self._loaded[0].method
        if classes is not None:
            if isinstance(classes, str) or len({key_of(name) for name in classes} - {""}) < max(
                len(classes), 2
            ):
                raise UserError("Give a list of at least two class names, none of them blank or repeated.")
            names = list(classes)
            method.use_classes(names)
        try:
            subject = registry.find("dataset", self.config.data.name).subject
            data = FederatedData(names, [], [], list(rows))
            filled = fill_gaps(self.config, data, subject, self.encoders).completion.after.test
            shown = [row for row in filled if any(map(row.shows, self.modalities))]
            chances = self.logits(shown, client).softmax(-1) if shown else torch.empty(0)
        finally:
            if classes is not None:
                method.use_classes(self.results["classes"])
        found = {
            row.id: Prediction(
                names[int(own.argmax())], own.max().item(), dict(zip(names, own.tolist(), strict=True))
            )
            for row, own in zip(shown, chances, strict=True)
        }
        return [found.get(row.id) for row in rows]
