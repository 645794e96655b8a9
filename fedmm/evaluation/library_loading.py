"""Loading a metric of the `evaluate` library. That takes seconds to import, so nothing else imports it."""

from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from fedmm.evaluation.metric_entries import MetricEntry
from fedmm.utils.errors import UserError


def load_module(entry: MetricEntry, config_name: str | None) -> Any:
    """This runs the metric's code, so the entry must be trusted."""
    if entry.is_script and not Path(entry.name).is_file():
        raise UserError(f"metrics names the script {entry.name}, and there is no such file.")
    try:
        return _load(entry.name, config_name, Path(entry.name).read_bytes() if entry.is_script else None)
    except Exception as error:  # a script may raise anything
        if entry.is_script:
            raise UserError(
                f"The metric script {entry.name} cannot be loaded ({describe(error)}). "
                "It must define one subclass of evaluate.Metric, and import one package a line."
            ) from error
        if isinstance(error, OSError):  # the library tells a wrong name and a lost connection alike
            raise UserError(
                f"The metric '{entry.name}' is not on the Hugging Face Hub, or the hub cannot be reached. "
                "Check its name, or give the path of its .py script, which works offline."
            ) from error
        raise UserError(f"The metric '{entry.name}' cannot be loaded ({describe(error)}).") from error


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"


@cache
def _load(name: str, config_name: str | None, script: bytes | None) -> Any:
    """`script` is only part of the cache's key, so that an edited one is loaded anew."""
    import evaluate

    settings = evaluate.config
    before = settings.HF_UPDATE_DOWNLOAD_COUNTS, settings.HF_EVALUATE_OFFLINE
    settings.HF_UPDATE_DOWNLOAD_COUNTS = False
    settings.HF_EVALUATE_OFFLINE |= constants.HF_HUB_OFFLINE  # it does not read the hub's own switch
    try:
        kind = "metric" if script is None else None
        module = evaluate.load(name, config_name, module_type=kind, keep_in_memory=True)
    finally:
        settings.HF_UPDATE_DOWNLOAD_COUNTS, settings.HF_EVALUATE_OFFLINE = before
    module.seed = 0  # or a metric that draws at random would differ between processes
    return module
