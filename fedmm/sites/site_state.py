"""What a site keeps of a federation over a network: its private tensors, its last replies, and a log."""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from fedmm.federation.client import Client
from fedmm.federation.state import State, from_tensors, to_tensors
from fedmm.method import RoundContext
from fedmm.utils.errors import UserError
from fedmm.utils.permissions import private_mode
from fedmm.utils.storage import read_tensors, to_json, write_tensors

CPU = torch.device("cpu")


class SiteState:
    """A reply is stored before it is sent. Asked for it again, the site sends the same bytes, and so neither
    draws new noise nor puts other values under the same masks."""

    def __init__(self, folder: Path, client: Client, about: str) -> None:
        """It gives the client its tensors back. `about` stands for the invitation and the rows."""
        self.path, self.log, self.client = folder / "site.safetensors", folder / "sent.jsonl", client
        self.about, self.run, self.step, self.updates, self.update = about, "", [0, 0], 0, b""
        self.public_keys: list[str] = []  # of all the sites, once this one has accepted them
        self.scores_path, self.scored_round, self.scores = (
            folder / "scores.safetensors",
            0,
            dict[str, bytes](),
        )
        if self.scores_path.exists():
            tensors, record = _read(self.scores_path)
            self.scored_round = record["round"]
            self.scores = {wanted: reply.numpy().tobytes() for wanted, reply in tensors.items()}
        if not self.path.exists():
            return
        tensors, record = _read(self.path)
        if record["about"] != about:
            raise UserError(
                f"{folder} holds a federation that began with another invitation or other rows. "
                "A site's training rows cannot change during a run, so restore the table."
            )
        self.run, self.step, self.updates = record["run"], record["step"], record["updates"]
        self.update, self.public_keys = tensors.pop("update").numpy().tobytes(), record.get("public_keys", [])
        state = from_tensors(tensors, 0, CPU)
        client.private.update(state.private.get(0, {}))
        client.personal.update(state.personal.get(0, {}))

    def keep_keys(self, run: str, public_keys: Sequence[str]) -> None:
        self.run, self.public_keys = run, list(public_keys)
        self._write()

    def keep_update(self, run: str, context: RoundContext, update: bytes) -> None:
        self.run, self.step, self.update = run, [context.round, context.exchange], update
        self.updates += 1
        self._write()

    def keep_scores(self, context: RoundContext, wanted: str, reply: bytes) -> None:
        """Masked ones. Those of earlier rounds are dropped, and cannot be asked for again."""
        self.scores = (self.scores if context.round == self.scored_round else {}) | {wanted: reply}
        self.scored_round = context.round
        tensors = {name: _as_tensor(own) for name, own in self.scores.items()}
        write_tensors(self.scores_path, tensors, {"round": context.round}, private_mode(self.path.parent))

    def _write(self) -> None:
        own = to_tensors(State({}, {0: self.client.private}, personal={0: self.client.personal}))
        record = {"about": self.about, "run": self.run, "step": self.step, "updates": self.updates}
        tensors = own | {"update": _as_tensor(self.update)}
        write_tensors(
            self.path, tensors, record | {"public_keys": self.public_keys}, private_mode(self.path.parent)
        )

    def note(self, work: str, context: RoundContext, reply: bytes, contents: Sequence[str]) -> None:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = {"time": when, "round": context.round, "work": work, "bytes": len(reply)}
        with self.log.open("a", encoding="utf-8") as file:
            file.write(
                to_json(line | {"sha256": hashlib.sha256(reply).hexdigest(), "contents": list(contents)})
            )
            file.flush()
            os.fsync(file.fileno())


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        return read_tensors(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged, so the site cannot tell what it has sent.") from error


def _as_tensor(content: bytes) -> Tensor:
    if not content:
        return torch.zeros(0, dtype=torch.uint8)
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
