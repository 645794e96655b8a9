"""The columns that `fedmm predict` adds for gaussian and linear: `unfamiliar`, and any explanation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmm.assembly.saved_run import AnsweredRows
from fedmm.data.rows import Inputs
from fedmm.evaluation.explanation import Explanation
from fedmm.evaluation.unfamiliar import Unfamiliar


class FurtherColumns:
    def __init__(self, inputs: Inputs, flags: bool, explains: bool, out: Path, folder: Path) -> None:
        """Images are named as they are seen from the table's `folder`."""
        self.inputs, self.folder, self.flagged = inputs, folder.absolute(), 0
        self.made_of_parts = [name for name, kind in inputs.items() if kind != "field"]
        self.spellings = ("false", "true") if out.suffix.lower() in (".csv", ".tsv") else (False, True)
        own_flags = [f"unfamiliar_{name}" for name in inputs]
        reasons = ["runner_up", "margin", "evidence_prior_" if "prior" in inputs else "evidence_prior"]
        reasons += [f"evidence_{name}" for name in inputs]
        reasons += [f"strongest_{name}" for name in self.made_of_parts]
        self.explained = own_flags + reasons  # all that --explain can add
        self.flags = ["unfamiliar", *(own_flags if explains else [])] if flags else []
        self.header = self.flags + (reasons if explains else [])

    def cells(self, batch: AnsweredRows) -> list[Sequence[Any]]:
        self.flagged += sum(map(bool, batch.unfamiliar))
        pairs = zip(batch.unfamiliar, batch.explanations, strict=True)
        return [(*self._flags(unfamiliar), *self._reasons(explanation)) for unfamiliar, explanation in pairs]

    def _flags(self, unfamiliar: Unfamiliar) -> list[Any]:
        if unfamiliar is None:  # as for a client that never trained its own model
            return [None] * len(self.flags)
        every = [bool(unfamiliar), *(name in unfamiliar for name in self.inputs)]
        return [self.spellings[is_flagged] for is_flagged in every[: len(self.flags)]]

    def _reasons(self, explanation: Explanation | None) -> list[Any]:
        if explanation is None:
            return []
        return [
            *(explanation.runner_up, explanation.margin, explanation.prior),
            *(explanation.evidence[name] for name in self.inputs),
            *(self._shown(name, explanation.strongest.get(name)) for name in self.made_of_parts),
        ]

    def _shown(self, name: str, part: str | None) -> str | None:
        if part and self.inputs[name] == "image" and Path(part).absolute().is_relative_to(self.folder):
            return Path(part).absolute().relative_to(self.folder).as_posix()
        return part

    def summary(self) -> str:
        return (
            f"{self.flagged:,} of them are unfamiliar, and their answers are not to be trusted. "
            "Of rows like the training rows, about one in twenty is flagged so."
        )
