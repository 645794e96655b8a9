"""The model that a site would have had alone: a run's method, fitted on its rows. No run is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from fedmm import registry
from fedmm.assembly.imputation import Completed
from fedmm.assembly.saved_run import SavedRun
from fedmm.assembly.simulating import simulate
from fedmm.assembly.tasks import define_task, method_to_train
from fedmm.completion.outcomes import Completion
from fedmm.config.files import validate
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.data.objectives import stratified
from fedmm.data.rows import Picture, Row
from fedmm.data.sources.declared_table import drawn_singly
from fedmm.data.units import with_copies_marked
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.scoring import Ask
from fedmm.federation.rounds import run_rounds
from fedmm.task import Task
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError

SITE = "own"


@dataclass(frozen=True)
class OwnModel:
    ask: Ask  # scores it on the test rows
    trained_on: int


def training_rows(run: SavedRun, remaining: Mapping[str, list[Row]]) -> list[Row]:
    """Of the rows that are not scored, by split: those that a site trains on, so none for validation."""
    rows = remaining.get("train", [])
    federation = run.results.federation
    draws_validation = federation and federation.by == "network" and not run.results.privacy
    if draws_validation and not remaining.get("validation"):
        share = run.settings.whole["data"].get("val_fraction")
        rows, _ = drawn_singly(rows, share, run.config.seed, "validation")
    return stratified(with_copies_marked(rows) if run.settings.rules > 1 else rows, rows)


def fit_alone(
    run: SavedRun, train: Sequence[Row], test: Sequence[Row], own_pictures: Sequence[Picture], metric: str
) -> OwnModel:
    """The gaps of `test` are filled already, so that this model is shown just what the run's was."""
    config, names = _settings_alone(run.config), run.results.classes
    filled = run.imputation.complete(FederatedData(names, [list(train)], [], []), own_pictures)
    train = [row for row in filled.completion.after.train if any(map(row.is_available, run.task.modalities))]
    if not train:
        raise UserError(f"No training row has what {config.method.name} reads.")
    task = _task_alone(run, config, train, metric)
    method = method_to_train(config, task)

    # The personalised scenario finds a client's test rows by their site.
    data = FederatedData(names, [train], [], [replace(row, site=SITE) for row in test], [SITE])
    server, simulation = simulate(config, task, method, Completed(Completion(data, {}, {}), [], {}))
    rounds = server.rounds if method.takes_steps else 0  # a closed form needs no bar
    with torch.enable_grad(), progress("Training the site's own model", rounds, "round") as bar:
        for _ in run_rounds(server, simulation):
            bar.update()
    return OwnModel(partial(simulation.evaluate, server.model, server.last_context), len(train))


def _settings_alone(config: Config) -> Config:
    """A site that sends nothing needs no noise, and is not held to what fits in one message."""
    settings = config.as_json()
    for key in registry.find("method", config.method.name).in_one_exchange:
        del settings["method"][key]
    settings["federation"] |= {"clients": 1, "score_every": config.federation.rounds, "directions": False}
    return validate(settings | {"privacy": {}})


def _task_alone(run: SavedRun, config: Config, train: Sequence[Row], metric: str) -> Task:
    # Encoders of its own, so that nothing that the run's method has loaded can be where this one starts.
    encoders = Encoders(config.encoders, config.cache_dir, run.processes, backbones=run.encoders.backbones)
    return define_task(
        config,
        encoders,
        run.results.classes,
        run.task.objective.is_multi_label,
        [each for each in run.task.modalities if any(row.is_available(each) for row in train)],
        metric=metric,
        templates=run.results.templates,
        kinds=run.task.kinds,
        fields=run.task.fields,
    )
