"""What a site keeps: its private tensors, its last update, and a list of all that it sent."""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError

from fedmm.federation.client import Client
from fedmm.federation.state import State, from_tensors, to_tensors
from fedmm.method import RoundContext
from fedmm.utils.errors import UserError
from fedmm.utils.permissions import private_mode
from fedmm.utils.storage import read_tensors, to_json, write_tensors

CPU = torch.device("cpu")


class Ledger:
    def __init__(self, folder: Path, client: Client, about: str) -> None:
        """It gives the client its tensors back. `about` stands for the invitation and the rows."""
        self.path, self.log, self.client = folder / "site.safetensors", folder / "sent.jsonl", client
        self.about, self.run, self.step, self.updates, self.update = about, "", [0, 0], 0, b""
        if not self.path.exists():
            return
        try:
            tensors, record = read_tensors(self.path)
        except SafetensorError as error:
            raise UserError(f"{self.path} is damaged, so the site cannot tell what it has sent.") from error
        if record["about"] != about:
            raise UserError(
                f"{folder} holds a federation that began with another invitation or other rows. "
                "Restore the table, or choose another output, which spends any privacy budget anew."
            )
        self.run, self.step, self.updates = record["run"], record["step"], record["updates"]
        self.update = tensors.pop("update").numpy().tobytes()
        state = from_tensors(tensors, 0, CPU)
        client.private.update(state.private.get(0, {}))
        client.personal.update(state.personal.get(0, {}))

    def keep_update(self, run: str, context: RoundContext, update: bytes) -> None:
        """Before it is sent. Asked for that round again, the site sends these bytes, and so no new noise."""
        self.run, self.step, self.update = run, [context.round, context.exchange], update
        self.updates += 1
        own = to_tensors(State({}, {0: self.client.private}, personal={0: self.client.personal}))
        record = {"about": self.about, "run": run, "step": self.step, "updates": self.updates}
        sent = torch.frombuffer(bytearray(update), dtype=torch.uint8)
        write_tensors(self.path, own | {"update": sent}, record, private_mode(self.path.parent))

    def note(self, work: str, context: RoundContext, reply: bytes, contents: Sequence[str]) -> None:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = {"time": when, "round": context.round, "work": work, "bytes": len(reply)}
        with self.log.open("a", encoding="utf-8") as file:
            file.write(
                to_json(line | {"sha256": hashlib.sha256(reply).hexdigest(), "contents": list(contents)})
            )
            file.flush()
            os.fsync(file.fileno())
