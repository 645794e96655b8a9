"""The folder through which fedmm and NVFlare's job pass one request and one reply at a time."""

import hashlib
import os
import time
import uuid
from pathlib import Path
from typing import Literal

from fedmm.utils.permissions import OWNER_ONLY, make_folder

Slot = Literal["request", "reply", "taken"]  # the job marks the last whenever it has passed something on
TAG_BYTES = 32
HOLD_SECONDS = 4  # a site's job answers at least this often, if only to say that there is no reply yet


def tag_of(request: bytes) -> bytes:
    """Its reply has the same."""
    return hashlib.sha256(request).digest()


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, slot: Slot, tag: bytes, content: bytes = b"") -> None:
        self._make_folder()
        draft = self.folder / uuid.uuid4().hex
        draft.touch(OWNER_ONLY)
        draft.write_bytes(tag + content)
        draft.replace(self.folder / slot)

    def _make_folder(self) -> None:
        make_folder(self.folder, OWNER_ONLY)

    def tag(self, slot: Slot) -> bytes:
        """Empty if the slot is."""
        return self.get(slot, 0)[0]

    def get(self, slot: Slot, most: int = -1) -> tuple[bytes, bytes]:
        try:
            with (self.folder / slot).open("rb") as file:
                return file.read(TAG_BYTES), file.read(most)
        except FileNotFoundError:
            return b"", b""

    def idle_seconds(self) -> float:
        return time.time() - self.folder.stat().st_mtime

    def withdraw(self) -> None:
        (self.folder / "request").unlink(missing_ok=True)


class _JobsMailbox(Mailbox):
    def _make_folder(self) -> None:
        """Without its parents: a job that outlives the command must not bring the scratch folder back."""
        self.folder.mkdir(0o700, exist_ok=True)


def own_mailbox(name: str = "") -> Mailbox:
    """In NVFlare's job. The place is the party's own choice, never the job's."""
    return _JobsMailbox(Path(os.environ["FEDMM_SCRATCH"], "mail", name))
