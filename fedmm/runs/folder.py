"""The `output` folder: who may write to it, what it holds, and picking a run up where it stopped."""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fedmm.config.defaults import format_1_settings
from fedmm.config.files import HEADING
from fedmm.config.schema import PLACES, Config
from fedmm.config.yaml_text import to_yaml
from fedmm.federation.privacy.noise import KEY_BYTES
from fedmm.federation.rounds import RoundRecord
from fedmm.federation.state import State, from_tensors, to_tensors
from fedmm.method import Tensors
from fedmm.runs.migrations import migrate_checkpoint
from fedmm.runs.opening import (
    as_lines,
    contradicts,
    digest_tensors,
    read_model,
    read_results,
    read_rounds,
    rounds_of,
)
from fedmm.runs.outputs import Output
from fedmm.runs.results import Checksums, Results
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.hashing import digest
from fedmm.utils.permissions import OWNER_ONLY
from fedmm.utils.processes import Processes
from fedmm.utils.storage import read_json, read_tensors, to_json, write_json, write_tensors, write_text

Origin = Mapping[str, str]  # digests of the data and the models that a run is trained on
EXAMPLES = "examples.html"
PARTS = {
    "split": "the split, or the pictures, texts or labels in it",
    "partition": "which client holds which rows",
    "gaps": "which rows have gaps",
    "fills": "what the gaps were filled with",
    "probe": "the probe set",
    "metrics": "a metric's script",
}


def write_examples(folder: Path, html: str | None) -> None:
    """Only its owner can read it. None takes away any that an earlier command left."""
    if html is None:
        (folder / EXAMPLES).unlink(missing_ok=True)
    else:
        write_text(folder / EXAMPLES, html, OWNER_ONLY)


class RunFolder:
    """Every process makes the same calls; only the main one writes."""

    def __init__(self, config: Config, processes: Processes, path: Path | None = None) -> None:
        self.config, self.processes, self.path = config, processes, path or config.output
        self.settings = self.path / "config.yaml"
        self.completion = self.path / "completion.json"
        self.rounds = self.path / "rounds.jsonl"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.model = self.path / "model.safetensors"
        self.page = self.path / "report.html"
        self.examples = self.path / EXAMPLES  # the only file that holds rows
        self.results = self.path / "results.json"  # written last: it marks the run finished
        self.secret = self.path / ".noise-key"  # only until the run finishes
        self._logged = 0  # the checksum of the rounds so far
        files = [self.settings, self.completion, self.rounds, self.checkpoint, self.model]
        files += [self.page, self.examples, self.results]
        self.output = Output(self.path, "output", self._objection, [file.name for file in files])

    def finished_results(self) -> Results | None:
        """The results, if there are any. A folder that belongs to other settings is refused."""
        return self.processes.on_main(self._examine)

    def _examine(self) -> Results | None:
        self.output.require_free()
        return read_results(self.path) if self.results.exists() else None

    def _objection(self) -> str | None:
        # A run may be at work here, and writes its settings before its other files.
        found = self.output.in_the_way()
        if not self.checkpoint.exists() and not self.results.exists():
            is_ours = self.settings.is_file() and self.settings.read_bytes().startswith(HEADING.encode())
            return None if is_ours else f"is not a run's, and a run would overwrite {', '.join(found)} in it"
        try:
            stored = self._stored_settings()
        except Damaged as error:
            raise UserError(f"{error} Choose another output.") from error
        if differences := self.config.differences_from(stored):
            lines = [*differences, f"To go on with it as it was: fedmm train {self.settings}"]
            return "holds a run with other settings" + "".join(f"\n  {line}" for line in lines)
        return None

    def _stored_settings(self) -> dict[str, Any]:
        if not self.results.exists():
            with suppress(FileNotFoundError):  # the run has just finished
                return self._read_checkpoint()[1]["config"]
        return read_results(self.path).config

    def require_whole(self, results: Results) -> None:
        """A finished run's other files may have been deleted, but not changed."""
        if self.model.exists():
            read_model(self.path, results)
        if self.rounds.exists() and contradicts(results, rounds_of(self.path, results)):
            raise Damaged(f"{self.results} is damaged: its scores are not those in {self.rounds.name}.")

    def require_current(self, results: Results, origin: Origin) -> None:
        """Refuse to pass off a finished run's scores as those of other data or models."""
        stored = results.fingerprints | {key: model.revision for key, model in results.models.items()}
        if changed := [PARTS.get(name, name) for name, now in origin.items() if stored.get(name, now) != now]:
            raise UserError(
                f"The run in {self.path} has finished, but its data or models have changed since: "
                f"{changed[0]}. Choose another output to train on them as they are now."
            )

    @contextmanager
    def claimed(self, even_if_finished: bool = False) -> Iterator[None]:
        with ExitStack() as claim:
            self.processes.on_main(lambda: self._claim(claim, even_if_finished))
            yield

    def _claim(self, claim: ExitStack, even_if_finished: bool) -> None:
        claim.enter_context(self.output.claimed())
        if self.results.exists() and not even_if_finished:
            raise UserError(f"Another run has just finished in {self.path}. Run this again for its summary.")
        for draft in self.path.glob(".*.part"):  # left by a kill
            draft.unlink()

    def write_setup(self, completion: dict[str, Any] | None) -> None:
        if not self.processes.is_main:
            return
        if not format_1_settings(self.path):  # that file tells the defaults which its run began with
            write_text(self.settings, f"{HEADING}\n{to_yaml(self.config.as_json())}")
        if completion:  # a coordinator fills no gaps
            write_json(self.completion, completion)

    def noise_key(self, about: str) -> bytes | None:
        """The same until the run finishes, unless what it is `about` has changed."""
        return self.processes.on_main(lambda: self._keep_secret(about)) if self.config.privacy.is_on else None

    def _keep_secret(self, about: str) -> bytes:
        about = digest(about, self.config.model_dump(mode="json", exclude=PLACES))
        stored = read_json(self.secret, "about", "key") if self.secret.exists() else {}
        # A checkpoint vouches for the settings and rows, whose digest a later release's new option changes.
        if not stored or (stored["about"] != about and not self.checkpoint.exists()):
            stored = {"about": about, "key": os.urandom(KEY_BYTES).hex()}
            write_json(self.secret, stored, OWNER_ONLY)
        return bytes.fromhex(stored["key"])

    def write_page(self, html: str) -> None:
        write_text(self.page, html)

    def resume(self, origin: Origin) -> tuple[State | None, list[RoundRecord]]:
        """The last checkpoint's state and its rounds. `origin` identifies the data and models in use."""
        history = self.processes.on_main(lambda: self._recover_history(origin))
        if not history:
            return None, []
        self.processes.require_shared(self.path, seen=self.checkpoint.exists())
        return from_tensors(self._read_checkpoint()[0], len(history), self.processes.device), history

    def rounds_done(self) -> int:
        return self._read_checkpoint(check=False)[1]["round"] if self.checkpoint.exists() else 0

    def _recover_history(self, origin: Origin) -> list[RoundRecord]:
        if not self.checkpoint.exists():
            self.rounds.unlink(missing_ok=True)
            return []
        tensors, record = self._read_checkpoint()
        if changed := [
            f"{PARTS.get(name, name)} (was {was})"
            for name, was in record["origin"].items()
            if origin.get(name) != was
        ]:
            raise UserError(
                f"Cannot resume the run in {self.path}, as these have changed since it began: "
                f"{'; '.join(changed)}. Restore the data and models (a hub model as id@commit), "
                "or choose another output."
            )
        # A round is logged before it is checkpointed, so a kill can leave a line too many, never too few.
        try:
            history = read_rounds(self.path, record["round"], record.get("rounds_checksum"))
        except Damaged as error:
            raise UserError(f"{error} Delete {self.checkpoint} to start again.") from error
        lines = as_lines(history)
        self._logged = zlib.crc32(lines.encode())
        if (
            record.get("rounds_checksum") != self._logged
        ):  # migrated lines: the checkpoint must know them first
            write_tensors(self.checkpoint, tensors, record | {"rounds_checksum": self._logged})
        write_text(self.rounds, lines)
        return history

    def _read_checkpoint(self, check: bool = True) -> tuple[Tensors, dict[str, Any]]:
        try:
            tensors, record = read_tensors(self.checkpoint, check, migrate_checkpoint)
            if not record.keys() >= {"round", "origin", "config"}:
                raise SafetensorError("it is no checkpoint")
        except SafetensorError as error:
            raise UserError(f"{self.checkpoint} is damaged. Delete it to start again.") from error
        return tensors, record

    def save_round(self, record: RoundRecord, state: State, origin: Origin) -> None:
        if self.processes.is_main:
            line = to_json(record)
            with self.rounds.open("a", encoding="utf-8") as file:
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
            self._logged = zlib.crc32(line.encode(), self._logged)
            about = {"round": state.round, "origin": dict(origin), "config": self.config.as_json()}
            write_tensors(self.checkpoint, to_tensors(state), about | {"rounds_checksum": self._logged})

    def finish(self, state: State, results: Results) -> Results:
        """Store the model, and then the results. Returns those with their checksums."""
        tensors = state.trained_tensors()
        checksums = Checksums(model=digest_tensors(tensors), rounds=self._logged)
        write_tensors(
            self.model,
            tensors,
            {"method": results.method, "classes": results.classes, "digest": checksums.model},
        )
        self.secret.unlink(missing_ok=True)  # with it, the noise could be taken off again
        results = results.model_copy(update={"checksums": checksums})
        write_json(self.results, results.as_json())
        self.checkpoint.unlink(missing_ok=True)
        return results
