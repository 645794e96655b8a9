"""What a report knows of each run in a folder, whether a suite made them or not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedmm.config.files import validate
from fedmm.config.schema import with_later_settings
from fedmm.evaluation.scenarios import Scenario
from fedmm.runs.records import read_results, rounds_of
from fedmm.runs.results import headline_of, main_metric, scenario_of
from fedmm.suites.definition import Suite, protocol_of
from fedmm.suites.layout import Layout
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.hashing import digest
from fedmm.utils.storage import read_json, write_json

MANIFEST, FAILURE = "suite.json", "failure.json"
BLOWN_UP = 20  # times the loss of a uniform guess


@dataclass(frozen=True)
class Record:
    folder: Path
    labels: dict[str, str]  # by axis
    published: dict[str, Any] | None = None
    tuned: frozenset[str] = frozenset()  # the settings that were chosen on validation
    caveat: str | None = None  # about that choice

    @cached_property
    def results(self) -> dict[str, Any]:
        """Empty unless the run has finished."""
        try:
            return read_results(self.folder)
        except (FileNotFoundError, Damaged):
            return {}

    @cached_property
    def rounds(self) -> list[dict[str, Any]]:
        """Empty unless the run has finished, and they are its own."""
        try:
            return rounds_of(self.folder, self.results) if self.results else []
        except Damaged:
            return []

    @property
    def seed(self) -> int:
        return self.results["config"]["seed"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return protocol_of(with_later_settings(self.results["config"]))

    @property
    def protocol(self) -> str:
        """Runs are pooled only if this is the same: all settings but the seed, the models and the data."""
        results = self.results
        models = {
            key: model["revision"]
            for key, model in results["models"].items()
            if key.startswith("encoders") and key not in self.tuned
        }
        settings = {
            key: value for key, value in self.settings.items() if value is not None and key not in self.tuned
        }
        return digest(settings | {"data.root": None}, models, self.dataset)

    @property
    def dataset(self) -> str:
        # The first release stored no such digest.
        results = self.results
        return results["fingerprints"].get("dataset") or digest(
            sorted(results["classes"]), results["rows"]["test"]
        )

    @property
    def scenario(self) -> type[Scenario]:
        return scenario_of(self.results)

    @property
    def headline(self) -> str:
        return headline_of(self.results)

    def round_at(self, pick: str) -> dict[str, Any]:
        """The record of the last round, or of another that results.json names. It may be empty."""
        number = self.results.get("rounds") if pick == "last" else (self.results.get(pick) or {}).get("round")
        return next((each for each in self.rounds if each["round"] == number), {})

    def validation_score(self, pick: str = "last") -> float | None:
        last = self.results.get("validation") if pick == "last" else None  # rounds.jsonl may be gone
        scores = last or self.round_at(pick).get("validation")
        return scores.get(main_metric(self.results)) if scores else None

    def on_validation(self) -> "Record":
        """It shows its validation scores wherever this shows test scores."""
        record = replace(self, published=None)
        if self.results:
            hidden = dict.fromkeys(("by_domain", "by_site", "answers", "shifts"))
            rounds = [each | hidden | {"metrics": each["validation"]} for each in self.rounds]
            if not (metrics := self.round_at("last").get("validation")):
                raise UserError(f"{self.folder} has no validation rows. Train with data.val_fraction=0.2.")
            results = self.results | hidden | {"metrics": metrics, "headline": main_metric(self.results)}
            vars(record).update(rounds=rounds, results=results)
        return record

    def chance(self, metric: str) -> float | None:
        """Of the best constant answer; or of a uniform guess, for a run that did not store that."""
        answers = (self.rounds[-1].get("answers") if self.rounds else None) or {}
        constants = {
            key.replace("constant_", ""): score for key, score in answers.items() if "constant_" in key
        }
        if self.scenario.headline_parts or not constants:
            return self.scenario.chance(metric, len(self.results["classes"]))
        return constants.get(metric)

    @property
    def flag(self) -> str | None:
        if fault := self.fault or self.caveat:
            return fault
        score, chance = self.results["metrics"][self.headline], self.chance(self.headline)
        return "at or below chance" if (score or 0) <= (chance or 0) + 1e-9 else None

    @property
    def fault(self) -> str | None:
        """What is wrong with the run, whatever its scores."""
        if not self.results:
            if failure := failure_in(self.folder):
                return f"failed: {failure['error']}"
            return status_of(self.folder).replace("finished", "results.json is damaged")
        if not self.rounds and (self.folder / "rounds.jsonl").exists():
            return "rounds.jsonl is damaged, or another run's"
        if self.results["diverged_updates"]:
            return f"diverged: {self.results['diverged_updates']} update(s) were left out"
        classes = len(self.results["classes"])
        guess = classes * log(2) if self.results.get("objective") == "multi_label" else log(classes)
        losses = [each["loss"] for each in self.rounds if each["loss"] is not None]
        if losses and losses[-1] > BLOWN_UP * max(1, guess):
            return f"diverged: its last loss is {losses[-1]:.3g}"
        return None


def failure_in(folder: Path) -> dict[str, Any] | None:
    try:
        return read_json(folder / FAILURE, "error", "time")
    except FileNotFoundError:
        return None
    except Damaged:
        return {"error": f"{FAILURE} is damaged; see log.txt", "time": 0}


def status_of(folder: Path) -> str:
    marks = {"results.json": "finished", FAILURE: "failed", "config.yaml": "stopped part way"}
    return next((status for name, status in marks.items() if (folder / name).exists()), "not run")


def _read_manifest(path: Path) -> dict[str, Any]:
    manifest = read_json(path, "title", "report", "runs")
    if not all(run.keys() >= {"folder", "labels", "published"} for run in manifest["runs"]):
        raise Damaged(f"{path} is damaged.")
    return manifest


def write_manifest(suite: Suite) -> None:
    """Runs that an earlier or a parallel command listed stay in the report, if they have begun."""
    runs = {
        cell.config.output.name: {
            "folder": cell.config.output.name,
            "labels": cell.labels,
            "published": cell.published,
        }
        for cell in suite.cells
    }
    path = suite.output / MANIFEST
    with FileLock(suite.output / ".locks" / MANIFEST):
        try:
            earlier = _read_manifest(path)["runs"]
        except (FileNotFoundError, Damaged):
            earlier = []
        kept = {
            run["folder"]: run
            for run in earlier
            if run["folder"] in runs or (suite.output / run["folder"]).exists()
        }
        layout = suite.layout.model_dump()
        write_json(path, {"title": suite.title, "report": layout, "runs": [*(kept | runs).values()]})


def read_folder(folder: Path) -> tuple[str, Layout, list[Record]]:
    """A title, how to lay the table out, and the runs."""
    if (folder / MANIFEST).is_file():
        try:
            manifest = _read_manifest(folder / MANIFEST)
        except Damaged as error:
            raise UserError(
                f"{folder / MANIFEST} is damaged. Run fedmm compare again to write it anew."
            ) from error
        records = [
            Record(folder / run["folder"], run["labels"], run["published"]) for run in manifest["runs"]
        ]
        return manifest["title"], validate(manifest["report"], Layout), records
    if (folder / "results.json").exists():
        raise UserError(f"{folder} is one run, and has its own report.html. Give a folder of runs.")
    found = [Record(path.parent, {}) for path in sorted(folder.rglob("model.safetensors"))]
    found += [Record(path.parent, {}) for path in sorted(folder.rglob("checkpoint.safetensors"))]
    runs = list(
        {record.folder: record for record in found if (record.folder / "rounds.jsonl").exists()}.values()
    )
    if not (finished := [record for record in runs if record.results]):
        for record in (each for each in runs if status_of(each.folder) == "finished"):
            read_results(record.folder)  # which names it as damaged
        raise UserError(f"{folder} holds no finished run. Give the output of a suite, or a folder of runs.")
    axes = _differences(finished)
    return folder.resolve().name, Layout(), [Record(record.folder, _labels(record, axes)) for record in runs]


def _differences(records: Sequence[Record]) -> list[str]:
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


def _labels(record: Record, axes: Sequence[str]) -> dict[str, str]:
    if not record.results:
        return {}
    present = [key for key in axes if key in record.settings]
    labels = {key.removesuffix(".name"): str(record.settings[key]) for key in present}
    return labels | {"seed": str(record.seed)}
