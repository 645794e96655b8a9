"""What became of the gaps: the rows as they are trained on, and the counts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fedmm.completion.generator import Outcome
from fedmm.data.federated import FederatedData
from fedmm.data.placeholders import with_placeholder
from fedmm.data.rows import MODALITIES, Modality, Row

FILLED = ("generated", "reused")


def apply(rows: Iterable[Row], outcomes: Mapping[str, Outcome]) -> list[Row]:
    """The rows with every gap filled, masked or dropped. A gap that has no outcome is masked."""
    done = []
    for row in rows:
        outcome = outcomes.get(row.id, Outcome("placeholder"))
        if row.gap is None:
            done.append(row)
        elif outcome.status in FILLED:
            done.append(
                replace(row, image=row.image or outcome.fill.picture, texts=row.texts or outcome.fill.texts)
            )
        elif outcome.status != "dropped":
            done.append(with_placeholder(row, row.gap))
    return done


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
        """A training row that shows nothing of what the method reads is left out."""
        clients = (apply(rows, self.outcomes) for rows in self.before.clients)
        return FederatedData(
            self.before.class_names,
            [[row for row in rows if any(map(row.shows, self.read))] for rows in clients],
            apply(self.before.validation, self.outcomes),
            apply(self.before.test, self.outcomes),
            self.before.sites,
        )

    def summary(self) -> dict[str, Any]:
        """The content of completion.json. Counts are of rows, in all splits."""
        gaps = [
            (row, self.outcomes[row.id]) for *_, row in self.before.located_rows() if row.id in self.outcomes
        ]
        counts: Counter[tuple[str, str | None]] = Counter((outcome.status, row.gap) for row, outcome in gaps)
        failures = Counter(
            (row.gap, outcome.fill.flaw) for row, outcome in gaps if outcome.status == "failed"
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
