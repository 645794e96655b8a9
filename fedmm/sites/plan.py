"""What all parties to a federation agree on: an ordinary config with declared classes, and no data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmm import registry
from fedmm.config.files import load_config, validate
from fedmm.config.options import build
from fedmm.config.schema import PLACES, Config, flatten, overlay
from fedmm.data.objectives import Objective, objective_for
from fedmm.data.rows import Modality
from fedmm.data.sources.table import Table
from fedmm.data.tables.pairs import Reading
from fedmm.encoders.catalog import Encoders
from fedmm.method import Method
from fedmm.runs.assembly import strategy_for
from fedmm.runs.preparation import build_method, check_metric
from fedmm.runs.protection import check_privacy
from fedmm.utils.errors import UserError, first_few

MODELS = ("encoders.image", "encoders.text", "encoders.vilt", "encoders.clip")  # agreed on by their revisions
# Each party has its own.
OWN = (*PLACES, *(f"data.{key}" for key in Reading.model_fields), "privacy.min_rows", "aggregator.probe")
SIMULATED = (
    "data.classes",
    "data.only",
    "data.shots",
    "data.shots_per_client",
    "data.val_shots",
    "data.legacy",
)


def is_under(key: str, sections: Sequence[str]) -> bool:
    return any(key == each or key.startswith(f"{each}.") for each in sections)


@dataclass(frozen=True)
class Plan:
    config: Config

    @classmethod
    def read(cls, file: str, overrides: Sequence[str] = ()) -> "Plan":
        return cls.of(load_config([file, *overrides]).as_json())

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Plan":
        data = settings["data"]
        if data["name"] != "table" or not data["class_names"]:
            raise UserError(
                "A plan declares its classes, as no party sees all the rows. "
                "Give it data: {name: table, class_names: [...]}."
            )
        config = validate({**settings, "data": {**data, "root": None}, "partition": "column"})
        if reason := _obstacle(config):
            raise UserError(f"The plan cannot run at real sites: {reason}.")
        check_metric((plan := cls(config)).metric, plan.objective)
        return plan

    def changed(self, changes: Mapping[str, Any]) -> "Plan":
        return Plan.of(overlay(self.config.as_json(), changes))

    @property
    def data(self) -> Table.Options:
        assert isinstance(self.config.data, Table.Options)
        return self.config.data

    @property
    def class_names(self) -> list[str]:
        declared = self.data.class_names or ()
        return list(dict.fromkeys(declared.values() if isinstance(declared, dict) else declared))

    @property
    def objective(self) -> Objective:
        return objective_for(len(self.class_names), bool(self.data.label_separator))

    @property
    def metric(self) -> str:
        return self.data.metric or ("macro_f1" if self.objective.is_multi_label else "accuracy")

    @property
    def modalities(self) -> tuple[Modality, ...]:
        """A plan that names no text column is for pictures alone."""
        is_optional = not registry.find("method", self.config.method.name).needs_all_modalities
        is_unread = is_optional and self.data.columns.text is None
        return tuple(each for each in self.config.modalities if not (is_unread and each == "text"))

    @property
    def templates(self) -> dict[str, str]:
        return build("dataset", self.data).templates

    def method(self, encoders: Encoders) -> Method:
        method = build_method(
            self.config, self.class_names, encoders, self.templates, self.modalities, self.objective
        )
        if self.objective.is_multi_label and not (method.takes_multi_label and method.follows_objective):
            raise UserError(
                f"{self.config.method.name} takes one label a row. Choose another, such as gaussian."
            )
        check_privacy(self.config, method)
        return method.to(encoders.processes.device)

    def terms(self, encoders: Encoders) -> dict[str, Any]:
        """All that must be the same for every party, once the method has chosen its encoders."""
        unshared = (*OWN, *MODELS, "federation.clients")
        shared = {key: value for key, value in flatten(self.config.as_json()) if not is_under(key, unshared)}
        revisions = {
            f"the revision of {setting}": own["revision"] for setting, own in encoders.models().items()
        }
        columns = {
            "reading texts (data.columns.text)": "text" in self.modalities,
            "grouping rows (data.columns.group)": bool(self.data.columns.group),
        }
        return shared | {"classes": self.class_names} | columns | revisions


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """Empty if the terms agree. One that only a later release has is no difference."""
    keys = [key for key in ours if key in theirs and theirs[key] != ours[key]]
    return first_few(f"{key} is {theirs[key]} there and {ours[key]} here" for key in keys)


def model_folders(config: Config) -> dict[str, Path]:
    """By setting, those that it names on this machine."""
    values = ((key, value) for key, value in flatten(config.as_json()) if not is_under(key, OWN))
    return {
        key: Path(value)
        for key, value in values
        if isinstance(value, str) and Path(value).is_absolute() and Path(value).is_dir()
    }


def _obstacle(config: Config) -> str | None:
    settings = dict(flatten(config.as_json()))
    gaps = [key for key in settings if key.startswith("missing.") and not key.endswith(("share", "dropout"))]
    if simulated := [key for key in (*SIMULATED, *gaps) if settings[key]]:
        return f"{simulated[0]} is for a simulation, and sites use their rows as they are. Leave it out"
    if strategy_for(config).mode != "federated":
        return f"the aggregator {config.aggregator.name} does not federate. Choose fedavg"
    if config.scenario.name == "base_to_novel":
        return "base_to_novel is for a simulation. Choose global or personalised"
    if config.optim.class_weights:
        return "optim.class_weights needs all sites' label counts. Leave it out"
    return None
