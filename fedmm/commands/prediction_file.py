"""The file that `fedmm predict` writes, which may replace only predictions that nobody has worked on."""

import hashlib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from fedmm.data.tables.cells import key_of
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.lines import Line
from fedmm.data.tables.reading import NoHeader, read_sheet
from fedmm.data.tables.workbooks import additions_to
from fedmm.data.tables.writing import column_names
from fedmm.runs.outputs import Output
from fedmm.utils.cache import CacheFolder
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.storage import read_json

ADDED = ("prediction", "probability")
OPTIONAL = re.compile(r"top_\d+(_probability)?|unfamiliar")


class PredictionFile:
    def __init__(
        self, path: Path, source: Path, header: Sequence[str], cache_dir: Path, explained: Sequence[str]
    ) -> None:
        """`explained` are the columns that --explain would add."""
        self.explained = {*map(key_of, explained)}
        self.path, self.source, self.header = path, source, header
        self.output = Output(path, "--out", self._objection)
        self.cache = CacheFolder(cache_dir, "predictions")
        self.note = self.cache.path / f"{digest(str(path.resolve()))}.json"

    def note_as_ours(self) -> None:
        with suppress(OSError):  # the cache may be read-only
            self.cache.write_json(self.note, {"sha256": self._digest(), "header": digest(self.header)})

    def _objection(self) -> str | None:
        if self.path.samefile(self.source):
            return "is the table itself"
        noted = None
        with suppress(OSError, UserError):
            noted = read_json(self.note, "sha256", "header")
        is_as_written = noted is not None and noted["sha256"] == self._digest()
        if noted and is_as_written and noted["header"] == digest(self.header):
            return None
        lost = self._additions()
        if noted and not is_as_written:
            lost = lost or "changes since it was written"
        return lost and f"has {lost}, which would be lost"

    def _required(self, keys: Collection[str]) -> list[str]:
        """Those that no option accounts for."""
        explained = self.explained if "runner_up" in keys else set()
        return [key for key in keys if not OPTIONAL.fullmatch(key) and key not in explained]

    def _digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _additions(self) -> str | None:
        """What the file itself shows, for want of a note of how it was written."""
        out, width = self.path, len(self.header)
        ours = {"", *(key_of(name).lstrip("'") for name in (*self.header, *column_names(self.header)))}
        try:
            sheet = read_sheet(
                out,
                lambda keys: set(ADDED) <= {key.lstrip("'") for key in self._required(keys)} <= ours,
            )
            findings, width = (
                Findings(out),
                width + len(sheet.header[width:]) - len(self._required([*map(key_of, sheet.header[width:])])),
            )
            is_wider = any(not Line(0, line.cells[width:]).is_blank for line in sheet.lines(findings))
            findings.settle()
        except (NoHeader, UserError):
            raise UserError(
                f"{out} exists, and does not hold predictions for these columns. Choose another --out."
            ) from None
        if sheet.titles or is_wider:
            return "rows above its header" if sheet.titles else "cells beside its columns"
        return additions_to(out) if sheet.is_workbook else None
