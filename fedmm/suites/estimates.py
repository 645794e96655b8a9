"""`compare --estimate`: what is left of a suite, in groups of runs that cost the same."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fedmm.assembly.dataset import Dataset, load_data
from fedmm.config.schema import Config
from fedmm.estimating.costs import Estimate
from fedmm.estimating.estimator import Estimator, Training, estimating
from fedmm.estimating.tables import show_suite
from fedmm.suites.checks import DATA
from fedmm.suites.definition import Suite
from fedmm.utils.console import say, silenced
from fedmm.utils.hashing import digest

DATASETS_KEPT = 8  # the next group usually has the same few seeds
# These change what is computed, but not what a step costs.
FREE: dict[str, Any] = {
    "seed": True,
    "output": True,
    "trackers": True,
    "calibrate": True,
    "data": {"metric"},
    "optim": {"lr", "weight_decay", "schedule"},
}


def show_estimates(suite: Suite, trainings: Sequence[Training]) -> None:
    if not trainings:
        return say("Every run has finished, so there is nothing to estimate.")
    with estimating() as estimator:
        show_suite(estimate_groups(suite, trainings, estimator), estimator)


def estimate_groups(
    suite: Suite, trainings: Sequence[Training], estimator: Estimator
) -> list[tuple[str, int, Estimate]]:
    """Each group's name, number of runs and estimate."""
    groups = defaultdict[str, list[Training]](list)
    for training in trainings:
        groups[digest(training[0].model_dump(mode="json", exclude=FREE))].append(training)
    labels = {cell.config.output: cell.labels for cell in suite.cells}
    datasets: dict[str, Dataset] = {}

    def data_of(config: Config) -> Dataset:
        key = digest(config.model_dump(mode="json", include=set(DATA)), config.federation.clients)
        if key not in datasets:
            if len(datasets) == DATASETS_KEPT:
                datasets.popitem()
            with silenced():  # the checks have said all this
                datasets[key] = load_data(config)
        return datasets[key]

    lines = []
    for number, group in enumerate(groups.values(), 1):
        own = [labels[config.output] for training in group for config in training]
        estimate = estimator.estimate(group, data_of, f"Estimating group {number} of {len(groups)}")
        lines.append((_name_of(own), len(own), estimate))
    return lines


def _name_of(labels: Sequence[Mapping[str, str]]) -> str:
    """The labels that all of a group's runs have."""
    common = [pair for pair in labels[0].items() if all(pair in own.items() for own in labels)]
    return ", ".join(f"{axis}={label}" for axis, label in common) or "all runs"
