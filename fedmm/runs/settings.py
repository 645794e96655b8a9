"""A finished run's settings as they hold today: its models pinned, and the few changes that it allows."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fedmm import registry
from fedmm.config.files import read_overrides, validate
from fedmm.config.schema import Config, flatten, nested, overlay
from fedmm.config.trust import Trust, importing_only, require_trusted_metrics
from fedmm.data.sources.base import Subject
from fedmm.data.tables.pairs import Reading
from fedmm.evaluation.metrics import METRICS
from fedmm.options import entries_of, setting_of
from fedmm.runs.results import ModelUsed, Results
from fedmm.utils.console import say
from fedmm.utils.errors import UserError

FILLING = ("completion.image", "completion.text", "completion.agreement")


class SavedSettings:
    def __init__(
        self,
        folder: Path,
        results: Results,
        overrides: Sequence[str],
        changeable: Sequence[str],
        trust: Trust,
    ) -> None:
        """`overrides` say how to read a table, where models and the cache now are, and how to fill gaps."""
        self._results, self.changes, self._stored = results, read_overrides(overrides), _pinned(results)
        self._guard = partial(importing_only, trust, f"The run {folder}", overrides)
        self._check_metrics = partial(require_trusted_metrics, trust=trust, origin=f"The run {folder}")
        models = dict.fromkeys(map(setting_of, results.models))
        allowed = (*changeable, "cache_dir", "precision", *FILLING, *models)
        allowed += tuple(f"data.{key}" for key in Reading.model_fields)
        if fixed := [key for key, _ in flatten(self.changes) if not key.startswith(allowed)]:
            raise UserError(
                f"{fixed[0]} cannot change once a run is trained. These can: {', '.join(allowed)}."
            )
        self.whole: dict[str, Any] = overlay(self._stored, self.changes)
        data, changed = self._stored["data"], self.changes.get("data", {})
        if "metrics" in self.changes and "metric" not in changed and data.get("metric") not in METRICS:
            self.whole = overlay(self.whole, {"data": {"metric": None}})  # the new ones may not give it
        as_trained = {"columns": data["columns"]} if "columns" in data else {}
        read = {key: value for key, value in changed.items() if key in Reading.model_fields}
        self.reading: Reading = validate(overlay(as_trained, read), Reading, "data.")
        self.renamed_columns = list(changed.get("columns") or ())
        self.separator: str = self.whole["data"].get("label_separator") or "|"
        self.legacy: bool = data.get("legacy", False)
        self.rules: int = data.get("rules", 2)
        self.former_root = Path(data["image_root"]) if data.get("image_root") else None

    def config(self, data: Any = None) -> Config:
        """With no aggregator, and no dataset unless one is given, since their plug-ins may be absent.

        With no dataset there is nothing to score, so it has no `metrics` either.
        """
        scored: dict[str, Any] = {"data": data} if data else {"data": "demo", "metrics": []}
        with self._guard():
            config: Config = validate(self.whole | scored | {"aggregator": "fedavg"})
        if "metrics" not in self.changes:  # a typed list replaces the run's
            self._check_metrics(config.metrics)
        return config

    def as_trained(self) -> Config:
        places = {key: self.whole[key] for key in ("cache_dir",) if key in self.whole}
        with self._guard():
            return validate(self._stored | places | {"aggregator": "fedavg"})

    def subject(self) -> Subject | None:
        """What generators are told that the images show."""
        subject = self._results.subject
        if not isinstance(subject, str):
            return subject
        with suppress(ValueError, UserError), self._guard():
            return registry.find("dataset", subject).subject
        say(f"The dataset {subject} cannot be imported, so no generator is told what its images show.")
        return None


def _pinned(results: Results) -> dict[str, Any]:
    settings = overlay(results.config, {"encoders": {"text_prefix": results.text_prefix}})
    stored = dict(flatten(settings))
    for setting in dict.fromkeys(map(setting_of, results.models)):
        names = [
            _pinned_name(results.models[entry]) if entry in results.models else name
            for entry, name in entries_of(setting, stored.get(setting)).items()
        ]
        settings = overlay(settings, nested(setting, names if len(names) > 1 else names[0]))
    is_here = Path(settings["cache_dir"]).is_dir()  # the run may come from another machine
    return {key: value for key, value in settings.items() if key != "cache_dir" or is_here}


def _pinned_name(model: ModelUsed) -> str:
    """A hub model may have moved on since."""
    is_folder = Path(model.name).is_absolute()
    return model.name if is_folder else f"{model.name.partition('@')[0]}@{model.revision}"
