"""What a report knows of each run in a folder, whether a suite made them or not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from pathlib import Path
from typing import Any

from fedmm.config.files import validate
from fedmm.config.schema import flat_with_defaults, protocol_of
from fedmm.federation.rounds import RoundRecord
from fedmm.options import setting_of
from fedmm.reporting.suites.layout import METRICS, ReportLayout
from fedmm.runs.opening import read_results, rounds_of
from fedmm.runs.results import Results
from fedmm.runs.suite_folder import MANIFEST, failure_in, read_manifest, status_of
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.hashing import digest

TEST_ONLY = dict.fromkeys(("by_domain", "by_site", "answers"))
NOT_SCORED = "not scored"
BLOWN_UP = 20  # times the loss of a uniform guess


@dataclass(frozen=True)
class SuiteRun:
    folder: Path
    labels: dict[str, str]  # by axis
    published: dict[str, Any] | None = None
    tuned: frozenset[str] = frozenset()  # the settings that were chosen on validation
    caveat: str | None = None  # about that choice
    shows_validation: bool = False  # wherever it would show test scores

    @cached_property
    def _stored(self) -> Results | None:
        try:
            return read_results(self.folder)
        except (FileNotFoundError, Damaged):
            return None

    @property
    def is_finished(self) -> bool:
        return self._stored is not None

    @cached_property
    def results(self) -> Results:
        """Of a run that has finished."""
        results = self._stored
        assert results, f"{self.folder} has not finished"
        if not self.shows_validation:
            return results
        metrics = self.rounds[-1]["validation"] if self.rounds else None
        if not metrics:
            raise UserError(f"{self.folder} has no validation rows. Train with data.val_fraction=0.2.")
        return results.model_copy(update=TEST_ONLY | {"metrics": metrics, "headline": results.metric})

    @cached_property
    def rounds(self) -> list[RoundRecord]:
        """Empty unless the run has finished, and they are its own."""
        try:
            rounds = rounds_of(self.folder, self._stored) if self._stored else []
        except Damaged:
            return []
        if self.shows_validation:
            return [each | TEST_ONLY | {"shifts": None, "metrics": each["validation"]} for each in rounds]
        return rounds

    @property
    def seed(self) -> int:
        return self.results.config["seed"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        settings = protocol_of(flat_with_defaults(self.results.config))
        if self.results.objective != "multi_label":  # where it has no effect
            settings.pop("method.cuts", None)
        return settings | {"completion.stand_ins": bool(self.results.stand_ins)}  # whether any was used

    @property
    def protocol(self) -> str:
        """Runs are pooled only if this is the same: all settings but the seed, the models and the data."""
        models = {
            key: (model.revision, model.lower_case)
            for key, model in self.results.models.items()
            if key.startswith("encoders") and setting_of(key) not in self.tuned
        }
        settings = {
            key: value for key, value in self.settings.items() if value is not None and key not in self.tuned
        }
        prefix = (
            "" if any(key.startswith("encoders.text") for key in self.tuned) else self.results.text_prefix
        )
        return digest(settings | {"data.root": None}, models, prefix, self.dataset)

    @property
    def dataset(self) -> str:
        """A run may have no digest of its rows, as at real sites."""
        results = self.results
        return results.fingerprints.get("dataset") or digest(sorted(results.classes), results.rows.test)

    @property
    def headline(self) -> str:
        return self.results.headline

    def round_at(self, pick: str) -> RoundRecord:
        """The record of the last round, or of another that results.json names. It may be empty."""
        if not self.is_finished:
            return {}
        chosen = None if pick == "last" else getattr(self.results, pick)
        number = self.results.rounds if pick == "last" else chosen and chosen.round
        return next((each for each in self.rounds if each["round"] == number), {})

    def validation_score(self, pick: str = "last") -> float | None:
        if not self.is_finished:
            return None
        last = self.results.validation if pick == "last" else None  # rounds.jsonl may be gone
        scores = last or self.round_at(pick).get("validation")
        return scores.get(self.results.metric) if scores else None

    def on_validation(self) -> "SuiteRun":
        return replace(self, published=None, shows_validation=True)

    def chance(self, metric: str) -> float | None:
        """Of the best constant answer; or of a uniform guess, for a run that did not store that."""
        answers = (self.rounds[-1].get("answers") if self.rounds else None) or {}
        constants = {
            key.replace("constant_", ""): score for key, score in answers.items() if "constant_" in key
        }
        if metric in METRICS and (self.results.scenario.headline_parts or not constants):
            return self.results.scenario.chance(metric, len(self.results.classes))
        return constants.get(metric)

    @property
    def is_unscored(self) -> bool:
        """It finished without a score, as a run that was combined from sites' files may."""
        return self.is_finished and self.results.metrics.get(self.headline) is None

    @property
    def flag(self) -> str | None:
        if fault := self.fault or self.caveat:
            return fault
        if self.is_unscored:
            return NOT_SCORED
        if self.headline not in METRICS:  # nothing says what chance is for a library's metric
            return None
        score, chance = self.results.metrics[self.headline], self.chance(self.headline)
        return "at or below chance" if (score or 0) <= (chance or 0) + 1e-9 else None

    @property
    def fault(self) -> str | None:
        """What is wrong with the run, whatever its scores."""
        if not self.is_finished:
            if failure := failure_in(self.folder):
                return f"failed: {failure['error']}"
            return status_of(self.folder).replace("finished", "results.json is damaged")
        if not self.rounds and (self.folder / "rounds.jsonl").exists():
            return "rounds.jsonl is damaged, or another run's"
        if self.results.diverged_updates:
            return f"diverged: {self.results.diverged_updates} update(s) were left out"
        classes = len(self.results.classes)
        guess = classes * log(2) if self.results.objective == "multi_label" else log(classes)
        losses = [each["loss"] for each in self.rounds if each["loss"] is not None]
        if losses and losses[-1] > BLOWN_UP * max(1, guess):
            return f"diverged: its last loss is {losses[-1]:.3g}"
        return None


def read_folder(folder: Path) -> tuple[str, ReportLayout, list[SuiteRun]]:
    """A title, how to lay the table out, and the runs."""
    if (folder / MANIFEST).is_file():
        try:
            manifest = read_manifest(folder)
        except Damaged as error:
            raise UserError(
                f"{folder / MANIFEST} is damaged. Run fedmm compare again to write it anew."
            ) from error
        records = [
            SuiteRun(folder / run["folder"], run["labels"], run["published"]) for run in manifest["runs"]
        ]
        return manifest["title"], validate(manifest["report"], ReportLayout), records
    if (folder / "results.json").exists():
        raise UserError(f"{folder} is one run, and has its own report.html. Give a folder of runs.")
    found = [SuiteRun(path.parent, {}) for path in sorted(folder.rglob("model.safetensors"))]
    found += [SuiteRun(path.parent, {}) for path in sorted(folder.rglob("checkpoint.safetensors"))]
    runs = list(
        {record.folder: record for record in found if (record.folder / "rounds.jsonl").exists()}.values()
    )
    finished = [record for record in runs if record.is_finished]
    if not finished:
        for record in (each for each in runs if status_of(each.folder) == "finished"):
            read_results(record.folder)  # which names it as damaged
        raise UserError(f"{folder} holds no finished run. Give the output of a suite, or a folder of runs.")
    axes = _differences(finished)
    return (
        folder.resolve().name,
        ReportLayout(),
        [SuiteRun(record.folder, _labels(record, axes)) for record in runs],
    )


def _differences(records: Sequence[SuiteRun]) -> list[str]:
    """The settings that tell runs apart. One that merely follows from an earlier one is left out."""
    keys = dict.fromkeys(key for record in records for key in record.settings if key != "data.root")
    axes = ["method.name"]

    def kinds(keys: Sequence[str]) -> int:
        return len({digest([record.settings.get(key) for key in keys]) for record in records})

    for key in sorted(keys, key=lambda key: not key.endswith(".name")):
        # A setting that differs only between methods may be a method's own default, or a different protocol.
        is_methods = key.startswith(("method.", "optim."))
        known = axes if is_methods else axes[1:]
        if kinds([*known, key]) > kinds(known):
            axes.append(key)
    places = {(digest([record.settings.get(key) for key in axes[1:]]), record.dataset) for record in records}
    return [*axes, "data.root"] if len(places) > kinds(axes[1:]) else axes


def _labels(record: SuiteRun, axes: Sequence[str]) -> dict[str, str]:
    if not record.is_finished:
        return {}
    present = [key for key in axes if key in record.settings]
    labels = {key.removesuffix(".name"): str(record.settings[key]) for key in present}
    return labels | {"seed": str(record.seed)}
