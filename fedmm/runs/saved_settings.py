"""A finished run's settings as they hold today: its models pinned, and the few changes that it allows."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedmm import registry
from fedmm.compat.configs import as_stored
from fedmm.config.files import nested, read_overrides, validate
from fedmm.config.schema import Config, flatten, overlay
from fedmm.data.sources.base import Subject
from fedmm.data.tables.pairs import Reading
from fedmm.runs.records import Record
from fedmm.utils.console import say
from fedmm.utils.errors import UserError


class SavedSettings:
    def __init__(self, results: Record, overrides: Sequence[str], changeable: Sequence[str] = ()) -> None:
        """`overrides` say how to read a table, where models and the cache now are, and how to fill gaps."""
        self._results, self.changes, stored = results, read_overrides(overrides), _pinned(results)
        allowed = (*changeable, "cache_dir", "precision", "completion", *results["models"])
        allowed += tuple(f"data.{key}" for key in Reading.model_fields)
        for key in (key for key, _ in flatten(self.changes) if not key.startswith(allowed)):
            raise UserError(f"{key} cannot change once a run is trained. These can: {', '.join(allowed)}.")
        self.whole: dict[str, Any] = overlay(stored, self.changes)
        self._stored, data = stored, stored["data"]
        changed = self.changes.get("data", {})
        as_trained = {"columns": data["columns"]} if "columns" in data else {}
        read = {key: value for key, value in changed.items() if key in Reading.model_fields}
        self.reading: Reading = validate(overlay(as_trained, read), Reading, "data.")
        self.renamed_columns = list(changed.get("columns") or ())
        self.separator: str = self.whole["data"].get("label_separator") or "|"
        self.legacy: bool = data.get("legacy", False)

    def config(self, data: Any = "demo") -> Config:
        """With no aggregator, and no dataset unless one is given, since their plug-ins may be absent."""
        return validate(self.whole | {"data": data, "aggregator": "fedavg"})

    def as_trained(self) -> Config:
        places = {key: self.whole[key] for key in ("cache_dir",) if key in self.whole}
        return validate(self._stored | places | {"aggregator": "fedavg"})

    def subject(self) -> Subject | None:
        """What generators are told that the pictures show."""
        if "subject" in self._results:
            stored = self._results["subject"]
            return stored and Subject(stored["kind"], tuple(stored["parts"]))
        name = self.whole["data"]["name"]  # the first release did not store it
        with suppress(ValueError):
            return registry.find("dataset", name).subject
        say(f"The dataset {name} is not installed, so no generator is told what its pictures show.")
        return None


def _pinned(results: Record) -> dict[str, Any]:
    settings = as_stored(results["config"])
    for setting, model in results["models"].items():
        if not Path(model["name"]).is_absolute():  # a hub model may have moved on since
            pinned = f"{model['name'].partition('@')[0]}@{model['revision']}"
            settings = overlay(settings, nested(setting, pinned))
    is_here = Path(settings["cache_dir"]).is_dir()  # the run may come from another machine
    return {key: value for key, value in settings.items() if key != "cache_dir" or is_here}
