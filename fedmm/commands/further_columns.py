"""The columns that `fedmm predict` adds for gaussian and linear: `unfamiliar`, and any explanation."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmm.assembly.saved_run import AnsweredRows
from fedmm.data.rows import Inputs
from fedmm.evaluation.explanation import Explanation
from fedmm.evaluation.unfamiliar import Unfamiliar

CANNOT_TELL = (
    "The column unfamiliar is empty: this model does not know what its training rows were like. That needs "
    "a run of this version, and under linear, method.unfamiliar=true and no privacy."
)


class FurtherColumns:
    def __init__(self, inputs: Inputs, explains: bool, out: Path, folder: Path) -> None:
        """With no `inputs`, there are none. Images are named as seen from the table's `folder`."""
        self.inputs, self.folder = inputs, folder.absolute()
        self.made_of_parts = [name for name, kind in inputs.items() if kind != "field"]
        is_text = out.suffix.lower() in (".csv", ".tsv")
        self.flags = {None: None, True: "true" if is_text else True, False: "false" if is_text else False}
        self.counts = Counter[bool | None]()
        self.header = ["unfamiliar"] if inputs else []
        if explains:
            self.header += [f"unfamiliar_{name}" for name in inputs]
            self.header += [
                "runner_up",
                "margin",
                "evidence_prior_" if "prior" in inputs else "evidence_prior",
            ]
            self.header += [f"evidence_{name}" for name in inputs]
            self.header += [f"strongest_{name}" for name in self.made_of_parts]

    def cells(self, batch: AnsweredRows) -> list[Sequence[Any]]:
        return [self._of_row(*each) for each in zip(batch.unfamiliar, batch.explanations, strict=True)]

    def _of_row(self, unfamiliar: Unfamiliar, explanation: Explanation | None) -> Sequence[Any]:
        if not self.header:
            return ()
        is_flagged = None if unfamiliar is None else bool(unfamiliar)
        self.counts[is_flagged] += 1
        if explanation is None:
            return (self.flags[is_flagged],)
        return [
            self.flags[is_flagged],
            *(self.flags[None if unfamiliar is None else name in unfamiliar] for name in self.inputs),
            *(explanation.runner_up, explanation.margin, explanation.prior),
            *(explanation.evidence[name] for name in self.inputs),
            *(self._shown(name, explanation.strongest.get(name)) for name in self.made_of_parts),
        ]

    def _shown(self, name: str, part: str | None) -> str | None:
        if part and self.inputs[name] == "image" and Path(part).absolute().is_relative_to(self.folder):
            return Path(part).absolute().relative_to(self.folder).as_posix()
        return part

    def summary(self) -> str:
        if self.counts[None]:
            return CANNOT_TELL
        return (
            f"{self.counts[True]:,} of them are unfamiliar, and their answers are not to be trusted. "
            "Of rows like the training rows, about one in twenty is flagged so."
        )
