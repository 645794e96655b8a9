"""Finding, before any run starts, what would stop one. No weights are read."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from fedmm.completion.fill import Filler, gaps_of
from fedmm.config.schema import Config
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.encoders.pretrained import ShapeOnlyModel
from fedmm.reporting.tracking import Tracking
from fedmm.runs.assembly import strategy_for
from fedmm.runs.folder import RunFolder
from fedmm.runs.preparation import Loaded, load_data, method_for
from fedmm.runs.records import Record
from fedmm.runs.staleness import current_data, current_models
from fedmm.suites.definition import Suite, protocol_of, refuse
from fedmm.suites.tuning import varied
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes

DATA = ("seed", "data", "missing", "partition", "scenario")
MODELS = ("data", "method", "encoders", "completion", "scenario")
STACKING = ("speed", "precision", "optim", "aggregator")


def check_suite(suite: Suite) -> list[list[Config]]:
    """The runs that are still to finish. Those in one list train the same model."""
    _check_tuning(suite)
    trainings: dict[Path, str] = {}
    problems: dict[str, list[str]] = defaultdict(list)
    by_data: dict[str, list[Config]] = defaultdict(list)
    finished: dict[str, list[tuple[RunFolder, Record]]] = defaultdict(list)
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
                Tracking(config)
                by_data[_key(config, DATA) + str(config.federation.clients)].append(config)
        except UserError as error:
            problems[str(error)].append(config.output.name)
    for name, problem in _stale(list(finished.values())):
        problems[problem].append(name)

    backbones, passed = BackboneCache(), set()
    with progress("Checking", sum(map(len, by_data.values())), "run") as bar, redirect_stdout(io.StringIO()):
        for configs in by_data.values():
            try:
                loaded = load_data(configs[0])
            except UserError as error:
                problems[str(error)] += [config.output.name for config in configs]
                continue
            has_gaps = any(row.gaps() for *_, row in loaded.data.located_rows())
            for config in configs:
                trainings[config.output] = _training_of(config, loaded)
                stacking = config.speed.together and _key(config, STACKING)
                key = (_key(config, MODELS), config.federation.directions, has_gaps, stacking)
                try:
                    if suite.layout.hides_test and not loaded.data.validation:
                        raise UserError("There are no validation rows to tune on. Set data.val_fraction=0.2.")
                    if key not in passed:
                        _check_models(config, loaded, backbones)
                        passed.add(key)
                except UserError as error:
                    problems[str(error)].append(config.output.name)
                bar.update()
    refuse(problems)
    together = defaultdict(list)
    for config in (cell.config for cell in suite.cells if cell.config.output in trainings):
        together[trainings[config.output]].append(config)
    return list(together.values())


def _training_of(config: Config, loaded: Loaded) -> str:
    """A key for all that decides the weights."""
    gaps = {"test_ratio", "test_image_share"}
    unused: dict[str, Any] = {"output": True, "calibrate": True, "data": {"metric"}, "missing": gaps}
    if not any(row.gaps() for row in loaded.data.train) and not strategy_for(config).probe:
        unused |= {"completion": True, "missing": {*gaps, "image_share"}}
    return digest(config.model_dump(mode="json", exclude=unused))


def _check_tuning(suite: Suite) -> None:
    candidates = defaultdict(list)
    for cell in suite.cells if suite.layout.tune else ():
        where = tuple(pair for pair in cell.labels.items() if pair[0] not in suite.layout.tune)
        candidates[where].append(protocol_of(cell.config.as_json(), ()))
    for settings in candidates.values():
        varied(settings)


def _stale(groups: list[list[tuple[RunFolder, Record]]]) -> Iterator[tuple[str, str]]:
    """The finished runs whose data or models have changed. Those of a group have the same data."""
    models: dict[str, dict[str, str]] = {}
    with progress("Checking finished runs", sum(map(len, groups)), "run", keep=False) as bar:
        for group in groups:
            data = None
            for folder, results in group:
                try:
                    with redirect_stdout(io.StringIO()):
                        data = current_data(folder.config) if data is None else data
                    if (key := digest(results["models"])) not in models:
                        models[key] = current_models(results["models"], folder.config.cache_dir)
                    folder.require_current(results, data | models[key])
                except UserError as error:
                    yield folder.path.name, str(error).replace(f"The run in {folder.path}", "The run")
                bar.update()


def _key(config: Config, sections: tuple[str, ...]) -> str:
    return digest(config.model_dump(mode="json", include=set(sections)))


def _check_models(config: Config, loaded: Loaded, backbones: BackboneCache) -> None:
    encoders = Encoders(config.encoders, config.cache_dir, Processes(), ShapeOnlyModel, backbones)
    filler = Filler(config.completion, config.modalities, loaded.source.subject, encoders, config.cache_dir)
    filler.preview(list({(gap.modality, gap.is_training): gap for gap in gaps_of(loaded.data)}.values()))
    method_for(config, loaded, encoders)
