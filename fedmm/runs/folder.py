"""The `output` folder: who may write to it, what it holds, and picking a run up where it stopped."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from fedmm.compat.configs import as_stored
from fedmm.config.files import validate
from fedmm.config.schema import PLACES, Config
from fedmm.config.yaml_text import to_yaml
from fedmm.federation.privacy.noise import KEY_BYTES
from fedmm.federation.state import State, from_tensors, to_tensors
from fedmm.method import Tensors
from fedmm.runs.records import (
    Record,
    contradicts,
    digest_tensors,
    read_model,
    read_results,
    read_rounds,
    rounds_of,
)
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.hashing import digest
from fedmm.utils.permissions import OWNER_ONLY
from fedmm.utils.processes import Processes
from fedmm.utils.storage import (
    read_json,
    read_tensors,
    to_json,
    write_json,
    write_tensors,
    write_text,
)

HEADING = "# Written by fedmm: every setting of this run."
PARTS = {
    "split": "the split, or the pictures, texts or labels in it",
    "partition": "which client holds which rows",
    "gaps": "which rows have gaps",
    "fills": "what the gaps were filled with",
    "probe": "the probe set",
}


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
        self.results = self.path / "results.json"  # written last: it marks the run finished
        self.secret = self.path / ".noise-key"  # only until the run finishes
        self._logged = 0  # the checksum of the rounds so far
        self._lock = FileLock(self.path / ".lock")

    def finished_results(self) -> Record | None:
        """The results, if there are any. A folder that belongs to other settings is refused."""
        return self.processes.on_main(self._examine)

    def _examine(self) -> Record | None:
        if self.path.is_file():
            raise UserError(f"output is {self.path}, which is a file. Choose a folder.")
        # A run may be at work here, and writes its settings before its other files.
        files = (self.settings, self.completion, self.rounds, self.model, self.page)
        foreign = [path.name for path in files if path.exists()]
        is_ours = self.settings.is_file() and self.settings.read_bytes().startswith(HEADING.encode())
        started = self.checkpoint.exists() or self.results.exists()
        if foreign and not is_ours and not started:
            raise UserError(
                f"A run would overwrite {', '.join(foreign)} in {self.path}. Choose another output."
            )
        if not started:
            return None
        try:
            record = read_results(self.path) if self.results.exists() else self._read_checkpoint()[1]
        except FileNotFoundError:  # it has just finished
            record = read_results(self.path)
        except Damaged as error:
            raise UserError(f"{error} Choose another output.") from error
        if differences := self.config.differences_from(validate(as_stored(record["config"]))):
            listing = "".join(f"\n  {difference}" for difference in differences)
            raise UserError(f"{self.path} holds a run with other settings. Choose another output.{listing}")
        return record if self.results.exists() else None

    def require_whole(self, results: Record) -> None:
        """A finished run's other files may have been deleted, but not changed."""
        if self.model.exists():
            read_model(self.path, results)
        if self.rounds.exists() and contradicts(results, rounds_of(self.path, results)):
            raise Damaged(f"{self.results} is damaged: its scores are not those in {self.rounds.name}.")

    def require_current(self, results: Record, origin: Record) -> None:
        """Refuse to pass off a finished run's scores as those of other data or models."""
        stored = results["fingerprints"] | {
            key: model["revision"] for key, model in results["models"].items()
        }
        if changed := [PARTS.get(name, name) for name, now in origin.items() if stored.get(name, now) != now]:
            raise UserError(
                f"The run in {self.path} has finished, but its data or models have changed since: "
                f"{changed[0]}. Choose another output to train on them as they are now."
            )

    @contextmanager
    def claimed(self, even_if_finished: bool = False) -> Iterator[None]:
        try:
            self.processes.on_main(lambda: self._claim(even_if_finished))
            yield
        finally:
            self._lock.release()

    def _claim(self, even_if_finished: bool) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another run is writing to {self.path}. Wait, or choose another output."
            ) from None
        if self._examine() is not None and not even_if_finished:
            raise UserError(f"Another run has just finished in {self.path}. Run this again for its summary.")
        for draft in self.path.glob(".*.part"):  # left by a kill
            draft.unlink()

    def write_setup(self, completion: Record | None) -> None:
        if self.processes.is_main:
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

    def resume(self, origin: Record) -> tuple[State | None, list[Record]]:
        """The last checkpoint's state and its rounds. `origin` identifies the data and models in use."""
        history = self.processes.on_main(lambda: self._recover_history(origin))
        if not history:
            return None, []
        self.processes.require_shared(self.path, seen=self.checkpoint.exists())
        return from_tensors(self._read_checkpoint()[0], len(history), self.processes.device), history

    def rounds_done(self) -> int:
        return self._read_checkpoint(check=False)[1]["round"] if self.checkpoint.exists() else 0

    def _recover_history(self, origin: Record) -> list[Record]:
        if not self.checkpoint.exists():
            self.rounds.unlink(missing_ok=True)
            return []
        record = self._read_checkpoint()[1]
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
            history, lines = read_rounds(self.path, record["round"], record.get("rounds_checksum"))
        except Damaged as error:
            raise UserError(f"{error} Delete {self.checkpoint} to start again.") from error
        write_text(self.rounds, lines.decode())
        self._logged = zlib.crc32(lines)
        return history

    def _read_checkpoint(self, check: bool = True) -> tuple[Tensors, Record]:
        try:
            tensors, record = read_tensors(self.checkpoint, check)
            if not record.keys() >= {"round", "origin", "config"}:
                raise SafetensorError("it is no checkpoint")
        except SafetensorError as error:
            raise UserError(f"{self.checkpoint} is damaged. Delete it to start again.") from error
        return tensors, record

    def save_round(self, record: Record, state: State, origin: Record) -> None:
        if self.processes.is_main:
            with self.rounds.open("a", encoding="utf-8") as file:
                file.write(line := to_json(record))
                file.flush()
                os.fsync(file.fileno())
            self._logged = zlib.crc32(line.encode(), self._logged)
            about = {"round": state.round, "origin": origin, "config": self.config.as_json()}
            write_tensors(self.checkpoint, to_tensors(state), about | {"rounds_checksum": self._logged})

    def finish(self, state: State, results: Record) -> None:
        checksum = digest_tensors(tensors := state.trained_tensors())
        write_tensors(
            self.model,
            tensors,
            {"method": results["method"], "classes": results["classes"], "digest": checksum},
        )
        self.secret.unlink(missing_ok=True)  # with it, the noise could be taken off again
        write_json(self.results, results | {"checksums": {"model": checksum, "rounds": self._logged}})
        self.checkpoint.unlink(missing_ok=True)
