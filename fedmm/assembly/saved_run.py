"""A finished run, opened again to make predictions. It needs its folder and its models, but not its data."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedmm.assembly.imputation import Imputation
from fedmm.assembly.parties import inference_for
from fedmm.assembly.tasks import build_method, define_task, require_pictures_are_read
from fedmm.config.trust import Trust, no_code
from fedmm.data.federated import FederatedData
from fedmm.data.fields import with_known_values
from fedmm.data.rows import USUAL_INPUTS, Row
from fedmm.data.tables.cells import key_of, text_of
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.evaluation.calibration import scaled
from fedmm.evaluation.decisions import Decisions, decide
from fedmm.evaluation.explanation import Explanation, explain
from fedmm.evaluation.inference import BATCH_SIZE, Inference
from fedmm.evaluation.unfamiliar import Unfamiliar, unfamiliar_inputs
from fedmm.federation.state import from_tensors
from fedmm.method import BaseMethod, FeatureModel, Tensors
from fedmm.method.feature_model import has_familiarity
from fedmm.method.tensors import read_from
from fedmm.options import setting_of
from fedmm.runs.opening import read_model, read_results
from fedmm.runs.settings import SavedSettings
from fedmm.task import Task
from fedmm.utils.batching import chunks
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.processes import Processes


@dataclass(frozen=True)
class Prediction:
    """A run's answer for one row.

    Attributes:
        label: The class's name. In a multi-label task, the names of all that it has, joined.
        probability: That this answer is right.
        probabilities: Of each class, by name.
        labels: The name alone; or, in a multi-label task, any number of them.
        unfamiliar: Whether the row is unlike the training rows. It is None if the model cannot tell.
        unfamiliar_inputs: Those of its inputs that are.
        explanation: What the answer went by, if that was asked for.
    """

    label: str
    probability: float
    probabilities: Mapping[str, float]
    labels: tuple[str, ...] = ()
    unfamiliar: bool | None = None
    unfamiliar_inputs: tuple[str, ...] = ()
    explanation: Explanation | None = None


class AnsweredRows(NamedTuple):
    """A batch of rows, with an entry for each."""

    places: list[int]  # among the rows that were asked about
    decisions: Decisions
    unfamiliar: list[Unfamiliar]
    explanations: Sequence[Explanation | None]


class SavedRun:
    def __init__(
        self,
        folder: Path,
        overrides: Sequence[str] = (),
        changeable: Sequence[str] = (),
        serves: bool = False,
        trust: Trust = no_code,
        device: torch.device | None = None,
    ) -> None:
        """One that `serves` keeps its models loaded, and neither reads nor writes the cache."""
        self.folder, self.processes = folder, Processes()
        self.processes.device = device or self.processes.device
        try:
            self.results = read_results(folder)
            tensors = read_model(folder, self.results)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise UserError(f"{folder} is not a finished run ({error}). Give the output of one.") from error
        self.state = from_tensors(tensors, 0, self.processes.device)

        self.settings = SavedSettings(folder, self.results, overrides, changeable, trust)
        self.config = self.settings.config()
        keep_capitals = not any(model.lower_case for model in self.results.models.values())
        self.encoders = Encoders(
            self.config.encoders,
            None if serves else self.config.cache_dir,
            self.processes,
            backbones=BackboneCache(keep_capitals),
        )
        self.task = self.task_scored_by(self.results.metric)
        self._in_place: list[int | None] = []  # whose model the method holds, if it holds one
        numbers = range(self.config.federation.clients)
        self.clients: list[str] = self.results.sites or [str(number) for number in numbers]
        self._numbers = {key_of(name): number for number, name in enumerate(self.clients)}
        self._numbers |= {name: number for number, name in enumerate(self.clients)}

    def task_scored_by(self, metric: str) -> Task:
        results = self.results
        return define_task(
            self.config,
            self.encoders,
            results.classes,
            results.objective == "multi_label",
            results.modalities or self.config.modalities,
            metric=metric,
            templates=results.templates,
            kinds=results.inputs or USUAL_INPUTS,
            fields=results.fields,
        )

    @cached_property
    def imputation(self) -> Imputation:
        return Imputation(self.config, self.settings.subject(), self.results.classes, self.encoders)

    @cached_property
    def untrained(self) -> Tensors:
        """The private tensors that a client has until it trains. It is read before any model is loaded."""
        method = self.inference.method
        return read_from(method, method.trained().keys() - self.state.shared.keys())

    @cached_property
    def inference(self) -> Inference:
        config, results, device = self.config, self.results, self.processes.device
        if results.federation and results.federation.lacks_private_tensors:
            raise UserError(
                f"Part of this {config.method.name} model stayed at each site. Use a site's own run folder."
            )
        method = build_method(config, self.task).to(device)
        for setting, model in self.encoders.models().items():
            trained = results.models.get(setting)
            if trained is None:
                raise UserError(f"{setting_of(setting)} lists more models than the run in {self.folder} has.")
            if model["revision"] != trained.revision:
                raise UserError(
                    f"{model['name']} is not the model that the run in {self.folder} was trained with. "
                    f"Set {setting} to an unchanged copy of {trained.name}."
                )
            then, now = (trained.pooling, trained.length), (model.get("pooling"), model.get("length"))
            if trained.pooling and "pooling" in model and now != then:
                raise UserError(
                    f"The run in {self.folder} read {trained.name} with {then[0]} pooling over {then[1]} "
                    f"tokens, and here it has {now[0]} pooling over {now[1]}. Set {setting} to a whole copy "
                    "of the model, with its sentence-transformers files, or train again."
                )
        shapes, stored = {name: value.shape for name, value in method.trained().items()}, self.state.shared
        if odd := [name for name, value in stored.items() if shapes.get(name) != value.shape]:
            raise UserError(
                f"The model in {self.folder} does not fit {config.method.name} at {first_few(odd)}."
            )
        return inference_for(config, self.task, method)

    @cached_property
    def _has_whole_model(self) -> bool:
        return all(own.keys() <= self.state.shared.keys() for own in self.state.private.values())

    @cached_property
    def is_personal(self) -> bool:
        return bool(self.state.owners)

    @cached_property
    def client_advice(self) -> str:
        return f"Name one with --client, or in the table's client column: {first_few(self.clients, 10)}."

    def client_named(self, name: str | None) -> int | None:
        """None stands for the shared model, if the clients' own tensors leave a whole one."""
        if name is None:
            if not self._has_whole_model:
                raise UserError(f"In this run every client has its own model. {self.client_advice}")
            return None
        number = self._numbers.get(name, self._numbers.get(key_of(name)))
        if number is None:
            raise UserError(f"The run has no client '{name}'. {self.client_advice}")
        return number

    def logits(self, rows: Sequence[Row], client: int | None = None) -> Tensor:
        """By a client's own model, or by the aggregate. The rows' gaps must be filled or masked."""
        batches = self.batches(rows, [client] * len(rows))
        return torch.cat([self.inference.logits([rows[at] for at in places]).cpu() for places in batches])

    def batches(self, rows: Sequence[Row], owners: Sequence[int | None]) -> Iterator[Sequence[int]]:
        """Places in `rows`. While a batch is in hand, its features are ready and its owner's model loaded."""
        inference, by_owner = self.inference, defaultdict(list)
        for place, owner in enumerate(owners):
            by_owner[owner].append(place)
        try:
            inference.feed.prepare(fixed=rows)
            for owner, own in by_owner.items():
                self.load(owner)
                yield from chunks(own, BATCH_SIZE)
        finally:
            self.encoders.forget()

    def load(self, owner: int | None) -> BaseMethod:
        if self._in_place != [owner]:  # copying a whole ViT would take as long as running it
            self._in_place = []
            self.inference.load(self.untrained | self.state.model_of(owner))
            self._in_place = [owner]
        return self.inference.method

    @cached_property
    def flags_unfamiliar(self) -> bool:
        return has_familiarity(self.state.trained_tensors())

    def require_explanations(self) -> None:
        if not isinstance(self.inference.method, FeatureModel):
            raise UserError(
                f"{self.results.method} mixes its inputs, so their parts of an answer cannot be told apart. "
                "Only gaussian and linear can explain one."
            )

    @contextmanager
    def choosing_among(self, classes: Sequence[Any] | None) -> Iterator[list[str]]:
        """The class names in force, which a prompt method can be given anew."""
        trained, method = self.results.classes, self.inference.method
        if classes is None:
            yield trained
            return
        names = [] if isinstance(classes, str) else [text_of(name) for name in classes]
        if len({key_of(name) for name in names} - {""}) < max(len(names), 2):
            raise UserError("Give a list of at least two class names, none of them blank or repeated.")
        method.use_classes(names)
        try:
            yield names
        finally:
            method.use_classes(trained)

    def answers(
        self, rows: Sequence[Row], owners: Sequence[int | None], bar: Any = None, explains: bool = False
    ) -> Iterator[AnsweredRows]:
        """Gaps are filled as the test rows' were. A row with nothing that the method reads is in no batch."""
        if explains:
            self.require_explanations()
        require_pictures_are_read(self.config, rows)
        rows = with_known_values([row.read_by(self.settings.rules) for row in rows], self.task.fields)
        given = [place for place, row in enumerate(rows) if not row.is_empty]
        data = FederatedData(self.results.classes, [], [], [rows[place] for place in given])
        filled = zip(given, self.imputation.complete(data, ()).completion.after.test, strict=True)
        shown = {place: row for place, row in filled if any(map(row.is_available, self.task.modalities))}
        places, inference, scales = list(shown), self.inference, self.results.scales
        for numbers in self.batches([*shown.values()], [owners[place] for place in shown]):
            own = [places[number] for number in numbers]
            seen = [shown[place] for place in own]
            batch = inference.feed.fixed_batch(seen)
            logits = inference.run(inference.method, batch).cpu()
            calibrated = scaled(logits, seen, self.task.modalities, scales)
            yield AnsweredRows(
                own,
                decide(inference.method, self.task.objective, seen, logits, calibrated),
                unfamiliar_inputs(inference.method, batch, seen, self.task.fields),
                explain(inference, seen, self.results.classes, scales) if explains else [None] * len(own),
            )
            if bar is not None:
                bar.update(len(own))

    def predict(
        self,
        rows: Sequence[Row],
        client: int | None = None,
        classes: Sequence[str] | None = None,
        explains: bool = False,
    ) -> list[Prediction | None]:
        """None is for a row with nothing that the method reads."""
        found: dict[int, Prediction] = {}
        with self.choosing_among(classes) as names:
            for answered in self.answers(rows, [client] * len(rows), explains=explains):
                decisions, labels = answered.decisions, answered.decisions.labels()
                for number, place in enumerate(answered.places):
                    chosen, unfamiliar = (
                        tuple(names[each] for each in labels[number]),
                        answered.unfamiliar[number],
                    )
                    found[place] = Prediction(
                        self.settings.separator.join(chosen),
                        decisions.confidence[number].item(),
                        dict(zip(names, decisions.chances[number].tolist(), strict=True)),
                        chosen,
                        None if unfamiliar is None else bool(unfamiliar),
                        unfamiliar or (),
                        answered.explanations[number],
                    )
        return [found.get(place) for place in range(len(rows))]
