"""What became of the gaps: the rows as they are trained on, and the counts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from fedmm.completion.generator import Outcome
from fedmm.data.federated import FederatedData
from fedmm.data.rows import MODALITIES, Modality, Row

FILLED = ("generated", "reused")
QUOTED_CHARACTERS = 20  # so much of a text's start counts as a quotation of it


def apply(rows: Iterable[Row], outcomes: Mapping[str, Outcome]) -> list[Row]:
    """The rows with their imputed values, less those that are dropped. What stays missing is masked."""
    done = []
    for row in rows:
        outcome = outcomes.get(row.id, Outcome("placeholder"))
        if outcome.status in FILLED:
            made = Row.of(row.id, outcome.fill.picture, outcome.fill.texts).values
            for name in made.keys() & row.missing():
                row = row.with_value(name, made[name], imputed=True)
        if outcome.status != "dropped":
            done.append(row)
    return done


def _without_the_row(cause: str, row: Row) -> str:
    """A generator may quote the row that it failed on, and the summary is handed on."""
    names = [row.id, PurePath(row.image.name).stem] if row.image else [row.id]
    quotes = [*names, *(text[:QUOTED_CHARACTERS] for text in row.texts)]
    is_quoted = any(re.search(rf"(?<!\w){re.escape(quote)}", cause) for quote in quotes if quote)
    return "the generator's reason names the row, and is on the page of examples" if is_quoted else cause


@dataclass(frozen=True)
class Completion:
    before: FederatedData  # with its gaps open
    outcomes: dict[str, Outcome]  # by row id
    generators: dict[str, str]  # each modality's generator, by name
    read: Sequence[Modality] = MODALITIES  # by the method
    scores: dict[str, float] = field(default_factory=dict)  # agreement of filled pairs, by row id
    agreement: dict[str, Any] | None = None

    @cached_property
    def after(self) -> FederatedData:
        """A training row that has nothing of what the method reads is left out."""
        clients = (apply(rows, self.outcomes) for rows in self.before.clients)
        return FederatedData(
            self.before.class_names,
            [[row for row in rows if self._is_read(row)] for rows in clients],
            apply(self.before.validation, self.outcomes),
            apply(self.before.test, self.outcomes),
            self.before.sites,
        )

    def _is_read(self, row: Row) -> bool:
        return any(map(row.is_available, row.inputs if row.is_record else self.read))

    def summary(self) -> dict[str, Any]:
        """The content of completion.json. Counts are of rows, in all splits."""
        rows = [row for *_, row in self.before.located_rows() if row.id in self.outcomes]
        gaps = [(row.missing()[0], self.outcomes[row.id]) for row in rows]
        failed = [row for row in rows if self.outcomes[row.id].status == "failed"]
        counts: Counter[tuple[str, str]] = Counter((outcome.status, name) for name, outcome in gaps)
        failures = Counter(
            (row.missing()[0], _without_the_row(self.outcomes[row.id].fill.flaw or "", row)) for row in failed
        )
        return {
            "generators": self.generators,
            **{
                status: {modality: counts[status, modality] for modality in MODALITIES}
                for status in (*FILLED, "placeholder", "dropped", "rejected")
            },
            "failed": failures.total(),
            "failures": [
                {"modality": modality, "cause": cause, "rows": rows}
                for (modality, cause), rows in sorted(failures.items())
            ],
            "cut_prompts": sum(outcome.fill.cut for _, outcome in gaps),
            "agreement": self.agreement,
        }
