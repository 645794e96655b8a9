"""What all parties to a federation agree on: an ordinary config with declared classes, and no data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmm.assembly.parties import aggregator_for
from fedmm.assembly.tasks import define_task, method_to_train
from fedmm.config.files import load_config, validate
from fedmm.config.schema import PLACES, Config, flatten, overlay
from fedmm.config.trust import Trust, importing_only, no_code
from fedmm.data.fields import require_declared
from fedmm.data.rows import USUAL_INPUTS, Inputs, are_usual
from fedmm.data.sources.table import Table
from fedmm.data.splits import DEFAULT_TEST_FRACTION
from fedmm.data.tables.flags import classes_of_flags
from fedmm.data.tables.pairs import Reading
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.encoders.pretrained import Pretrained
from fedmm.federation.privacy.masks import LEAST_SITES
from fedmm.method import BaseMethod
from fedmm.options import build, entries_of, setting_of
from fedmm.runs.migrations import as_agreed_in_format_1
from fedmm.sites.rule import with_sites_privacy
from fedmm.task import Task
from fedmm.utils import limits
from fedmm.utils.errors import NoGuarantee, UserError, first_few
from fedmm.utils.processes import Processes

# A site may keep these anywhere. The models are agreed on by their revisions, and a pool may be its own.
MODELS = ("encoders.image", "encoders.text", "encoders.vilt", "encoders.clip", "completion.image.pool")
# Each party has its own.
OWN = (*PLACES, *(f"data.{key}" for key in Reading.model_fields), "privacy.min_rows", "aggregator.probe")
# These need not be the same for every party, or are compared in another way.
UNSHARED = (
    *OWN,
    *MODELS,
    "format",
    "federation.clients",
    "encoders.text_prefix",
    "privacy.exact",
    "sites",
    "metrics",
    "data.rules",
)
SEVERAL_LABELS = "several labels a row"  # one of the terms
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
    def read(
        cls,
        file: str,
        overrides: Sequence[str] = (),
        trust: Trust = no_code,
        earlier: Mapping[str, Any] | None = None,
    ) -> "Plan":
        """`earlier` are terms of format 1 that the sites have agreed to."""
        with importing_only(trust, f"The plan {file}", overrides):
            config = load_config([file, *overrides], trust_code=True, earlier=earlier)
        return cls.of(as_agreed_in_format_1(config.as_json(), earlier) if earlier else config.as_json())

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Plan":
        data = settings["data"]
        if data["name"] == "table" and not data["class_names"] and isinstance(data["columns"]["label"], list):
            data = {**data, "class_names": classes_of_flags(data["columns"]["label"])}
        if data["name"] != "table" or not data["class_names"]:
            raise UserError(
                "A plan declares its classes, as no party sees all the rows. "
                "Give it data: {name: table, class_names: [...]}."
            )
        config = validate({**settings, "data": {**data, "root": None}, "partition": "column"})
        if reason := _obstacle(config):
            raise UserError(f"The plan cannot run at real sites: {reason}.")
        plan = cls(with_sites_privacy(config))
        if not 2 <= len(plan.class_names) <= limits.CLASSES:
            raise UserError(
                f"The plan has {len(plan.class_names):,} class(es) under data.class_names. "
                f"Give it between 2 and {limits.CLASSES:,}."
            )
        if len(set(plan.public_keys.values())) < len(plan.public_keys):
            raise UserError("Two of the plan's `sites` have the same key. Each site makes its own.")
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
    def inputs(self) -> Inputs:
        kinds = self.data.columns.kinds
        return USUAL_INPUTS if are_usual(kinds) else kinds

    @property
    def public_keys(self) -> dict[str, str]:
        return self.config.sites or {}

    @property
    def masks_files(self) -> bool:
        return len(self.public_keys) >= LEAST_SITES

    @property
    def test_fraction(self) -> float:
        """Held out of a table that has no split of its own."""
        return self.data.test_fraction or DEFAULT_TEST_FRACTION

    def encoders(self, is_migrated: bool = False, kind: type[Pretrained] = Pretrained) -> Encoders:
        """Sites that agreed to the plan in format 1 gave SigLIP 2 their texts with capitals."""
        config, backbones = self.config, BackboneCache(keep_capitals=is_migrated)
        return Encoders(config.encoders, config.cache_dir, Processes(), kind, backbones)

    def task(self, encoders: Encoders, has_label_lists: bool = False) -> Task:
        """`has_label_lists` says that the sites' label cells are lists, which need no separator."""
        kinds = self.data.columns.kinds
        require_declared(self.data.columns.fields, self.data.field_values)
        return define_task(
            self.config,
            encoders,
            self.class_names,
            has_label_lists or bool(self.data.label_separator) or len(self.data.columns.flags) > 1,
            kinds,
            metric=self.data.metric,
            templates=build("dataset", self.data).templates,
            kinds=self.inputs,
            fields={name: (self.data.field_values or {})[name] for name in self.data.columns.fields},
        )

    def method(self, task: Task) -> BaseMethod:
        try:
            return method_to_train(self.config, task).to(task.encoders.processes.device)
        except NoGuarantee as error:
            raise UserError(
                f"{error} To send what has no guarantee, set privacy.exact=true and no epsilon."
            ) from error

    def terms(self, task: Task) -> dict[str, Any]:
        """All that must be the same for every party, once the method has chosen its encoders."""
        shared = {key: value for key, value in flatten(self.config.as_json()) if not is_under(key, UNSHARED)}
        revisions = defaultdict(list)
        for entry, model in task.encoders.models().items():
            case = " in lower case" if model.get("lower_case") else ""
            revisions[setting_of(entry)].append(model["revision"] + case)
        return {
            **shared,
            "classes": self.class_names,
            SEVERAL_LABELS: task.objective.is_multi_label,
            "reading texts (data.columns.text)": "text" in task.modalities,
            "the inputs (data.columns)": list(task.modalities) if task.has_records else None,
            "grouping rows (data.columns.group)": bool(self.data.columns.group),
            "the prefix of texts": task.encoders.text_prefix,
            **{f"the revision of {setting}": " and ".join(own) for setting, own in revisions.items()},
        }


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """Empty if the terms agree. One that only a later release has is no difference."""
    keys = [key for key in ours if key in theirs and theirs[key] != ours[key]]
    return first_few(f"{key} is {theirs[key]} there and {ours[key]} here" for key in keys)


def model_folders(config: Config) -> dict[str, Path]:
    """By setting, those that it names on this machine."""
    return {
        entry: Path(value)
        for key, listed in flatten(config.as_json())
        if not is_under(key, OWN)
        for entry, value in entries_of(key, listed).items()
        if isinstance(value, str) and Path(value).is_absolute() and Path(value).is_dir()
    }


def _obstacle(config: Config) -> str | None:
    settings = dict(flatten(config.as_json()))
    gaps = [key for key in settings if key.startswith("missing.") and not key.endswith(("share", "dropout"))]
    if simulated := [key for key in (*SIMULATED, *gaps) if settings[key]]:
        return f"{simulated[0]} is for a simulation, and sites use their rows as they are. Leave it out"
    if aggregator_for(config).training_mode != "federated":
        return f"the aggregator {config.aggregator.name} does not federate. Choose fedavg"
    if config.scenario.name == "base_to_novel":
        return "base_to_novel is for a simulation. Choose global or personalised"
    if config.metrics:
        return (
            "`metrics` needs each row's label and answer, and sites send only counts. Leave it out. "
            "A site can score the model on its own rows with fedmm evaluate RUN TABLE metrics=[...]"
        )
    if config.optim.class_weights:
        return "optim.class_weights needs all sites' label counts. Leave it out"
    return None
