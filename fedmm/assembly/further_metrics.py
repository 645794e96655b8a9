"""From the setting `metrics` to the metrics of the `evaluate` library that score a task."""

from pathlib import Path

from fedmm.config.schema import Config
from fedmm.evaluation.library_inputs import Labelling
from fedmm.evaluation.library_metrics import LibraryMetrics
from fedmm.evaluation.metric_entries import MetricEntry
from fedmm.evaluation.scenarios import titles_of_cases
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.hashing import digest


def library_metrics_for(config: Config, task: Task) -> LibraryMetrics:
    """This runs their code. Settings that may have come from someone else were checked as they were read."""
    labelling = Labelling(task.class_names, task.objective.is_multi_label)
    return LibraryMetrics.load(config.metrics, labelling, list(titles_of_cases(task.modalities)))


def check_library_metrics(config: Config, task: Task) -> None:
    """Before long work: each must load and give a number, and one of them any headline that is not ours."""
    if config.metrics:
        library = library_metrics_for(config, task)
        library.require_score(task.metric)
        say("\n".join(library.describe()))


def script_fingerprint(config: Config) -> dict[str, str]:
    """Scores by an edited script must not stand beside the earlier ones. One that has gone cannot tell."""
    scripts = [Path(entry.name) for entry in map(MetricEntry.of, config.metrics) if entry.is_script]
    if not scripts or not all(script.is_file() for script in scripts):
        return {}
    return {"metrics": digest([script.read_bytes().hex() for script in scripts])}
