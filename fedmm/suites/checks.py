"""Finding, before any run starts, what would stop one. No weights are read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmm.assembly.changes import current_data, current_models
from fedmm.assembly.dataset import Dataset, load_data
from fedmm.assembly.further_metrics import library_metrics_for, script_fingerprint
from fedmm.assembly.parties import aggregator_for
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.completion.fill import Filler, gaps_of
from fedmm.config.schema import Config, protocol_of
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.encoders.pretrained import ShapeOnlyModel
from fedmm.evaluation.scenarios import titles_of_cases
from fedmm.reporting.suites.tuning import varied
from fedmm.reporting.tracking import check_trackers
from fedmm.runs.folder import RunFolder
from fedmm.runs.results import Results
from fedmm.suites import joining
from fedmm.suites.definition import Suite, refuse
from fedmm.utils.console import progress, say, silenced
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes

DATA = ("seed", "data", "missing", "partition", "scenario")
MODELS = ("data", "method", "encoders", "completion", "scenario", "metrics")
STACKING = ("speed", "precision", "optim", "aggregator")
GUARANTEE = ("privacy", "optim", "aggregator")


def check_suite(suite: Suite) -> tuple[Suite, list[list[Config]]]:
    """The suite as it can be run, and its runs that are still to finish. A list trains one model."""
    _check_tuning(suite)
    trainings: dict[Path, str] = {}
    problems: dict[str, list[str]] = defaultdict(list)
    by_data: dict[str, list[Config]] = defaultdict(list)
    finished: dict[str, list[tuple[RunFolder, Results]]] = defaultdict(list)
    processes = Processes()
    for config in (cell.config for cell in suite.cells):
        try:
            rows, folder = (
                _key(config, (*DATA, "aggregator")) + str(config.federation.clients),
                RunFolder(config, processes),
            )
            if results := folder.finished_results():
                finished[rows].append((folder, results))
            else:
                check_trackers(config)
                by_data[_key(config, DATA) + str(config.federation.clients)].append(config)
        except UserError as error:
            problems[str(error)].append(config.output.name)
    for name, problem in _stale(list(finished.values())):
        problems[problem].append(name)

    backbones, passed = BackboneCache(), set()
    optional = {cell.config.output for cell in suite.cells if joining.is_default_row(cell.labels)}
    left_out: dict[Path, str] = {}
    scores = {name for group in finished.values() for _, results in group for name in results.metrics}
    with progress("Checking", sum(map(len, by_data.values())), "run") as bar, silenced() as said:
        for configs in by_data.values():
            try:
                dataset = load_data(configs[0])
            except UserError as error:
                problems[str(error)] += [config.output.name for config in configs]
                continue
            has_gaps = any(row.gaps() for *_, row in dataset.data.located_rows())
            for config in configs:
                trainings[config.output] = _training_of(config, dataset)
                stacking = config.speed.together and _key(config, STACKING)
                guarantee = config.privacy.is_on and _key(config, GUARANTEE)
                key = (_key(config, MODELS), config.federation.directions, has_gaps, stacking, guarantee)
                try:
                    if suite.layout.hides_test and not dataset.data.validation:
                        raise UserError("There are no validation rows to tune on. Set data.val_fraction=0.2.")
                    if key not in passed:
                        scores |= _check_models(config, dataset, backbones)
                        passed.add(key)
                    if config.output in optional:
                        joining.require_rows_at_every_site(config, dataset.data)
                except UserError as error:
                    if config.output in optional:  # whatever is not about privacy stops the other rows too
                        left_out[config.output] = str(error)
                    else:
                        problems[str(error)].append(config.output.name)
                bar.update()
    for line in dict.fromkeys(said.getvalue().splitlines()):  # these may name rows, so no run's log has them
        say(line)
    refuse(problems)
    suite.layout.check_metric(scores)
    cells = [cell for cell in suite.cells if cell.config.output not in left_out]
    for reason in dict.fromkeys(left_out.values()):
        if not cells:
            raise UserError(reason)
        say(joining.left_out(reason))
    together = defaultdict(list)
    for config in (cell.config for cell in cells if cell.config.output in trainings):
        together[trainings[config.output]].append(config)
    return replace(suite, cells=cells), list(together.values())


def _training_of(config: Config, dataset: Dataset) -> str:
    """A key for all that decides the weights.

    Only unfinished runs share a training. A cell that is added after the others have finished trains again,
    which `fedmm evaluate` would spare it.
    """
    gaps = {"test_ratio", "test_image_share"}
    unused: dict[str, Any] = {
        "output": True,
        "calibrate": True,
        "metrics": True,
        "data": {"metric"},
        "missing": gaps,
    }
    if not any(row.gaps() for row in dataset.data.train) and not aggregator_for(config).probe_rows(
        dataset.taught_names, None
    ):
        unused |= {"completion": True, "missing": {*gaps, "image_share"}}
    return digest(config.model_dump(mode="json", exclude=unused))


def _check_tuning(suite: Suite) -> None:
    candidates = defaultdict(list)
    for cell in suite.cells if suite.layout.tune else ():
        where = tuple(pair for pair in cell.labels.items() if pair[0] not in suite.layout.tune)
        candidates[where].append(protocol_of(cell.config.as_json(), ()))
    for settings in candidates.values():
        varied(settings)


def _stale(groups: list[list[tuple[RunFolder, Results]]]) -> Iterator[tuple[str, str]]:
    """The finished runs whose data or models have changed. Those of a group have the same data."""
    models: dict[str, dict[str, str]] = {}
    with progress("Checking finished runs", sum(map(len, groups)), "run", keep=False) as bar:
        for group in groups:
            data = None
            for folder, results in group:
                try:
                    with silenced():
                        data = current_data(folder.config) if data is None else data
                    key = digest(results.model_dump(include={"models"}))
                    if key not in models:
                        models[key] = current_models(results.models, folder.config.cache_dir)
                    folder.require_current(results, data | models[key] | script_fingerprint(folder.config))
                except UserError as error:
                    yield folder.path.name, str(error).replace(f"The run in {folder.path}", "The run")
                bar.update()


def _key(config: Config, sections: tuple[str, ...]) -> str:
    return digest(config.model_dump(mode="json", include=set(sections)))


def _check_models(config: Config, dataset: Dataset, backbones: BackboneCache) -> set[str]:
    """Returns the names of the scores that the library's metrics will give."""
    encoders = Encoders(config.encoders, config.cache_dir, Processes(), ShapeOnlyModel, backbones)
    subject, class_names = dataset.source.subject, dataset.data.class_names
    filler = Filler(config.completion, config.modalities, subject, class_names, encoders)
    filler.preview(list({(gap.modality, gap.is_training): gap for gap in gaps_of(dataset.data)}.values()))
    task = task_for(config, dataset, encoders)
    method_to_train(config, task)
    names = library_metrics_for(config, task).names
    return {prefix + name for prefix in titles_of_cases(task.modalities) for name in names}
