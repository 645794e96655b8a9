"""Borrow from the client's most similar row of the same label, judged by the modality that is present.

It needs a donor of that label, so it cannot help a class that lacks the modality.
"""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.completion.borrower import Borrower, Borrowing
from fedmm.completion.generator import Fill, Gap, Generator, GeneratorContext, Job, Outcome, Recipe
from fedmm.data.images.transforms import View
from fedmm.data.rows import Row
from fedmm.utils.hashing import digest


class Retrieval(Borrower):
    batch_size = 64

    def __init__(self, options: Generator.Options, context: GeneratorContext) -> None:
        super().__init__(options, context)
        self.compares_texts = context.modality == "image"
        # Gaps of one client and label share their peers, so each such list is worked through once.
        # They are keyed by the id of a row in the list, which is in no other.
        self._pools: dict[str, tuple[list[Row], str]] = {}
        self._embeddings: dict[str, Tensor] = {}

    @property
    def encoder(self) -> Any:
        return self.context.encoders.text if self.compares_texts else self.context.encoders.image

    def plan(self, gap: Gap) -> Recipe | Outcome:
        if not gap.is_training:
            return Outcome("placeholder")
        donors, donors_digest = self.pool(gap)
        if not donors:
            return Outcome("failed", Fill(flaw="the client has no such row of this label to retrieve from"))
        return {
            "generator": "retrieval",
            "modality": self.context.modality,
            "row": gap.row.fingerprint,
            "donors": donors_digest,
            "encoder": self.encoder.source.revision,
            **({} if self.encoder.precision == "fp32" else {"precision": self.encoder.precision}),
        }

    def pool(self, gap: Gap) -> tuple[list[Row], str]:
        """The complete peers, or failing those the ones that have what is missing; and their digest."""
        name = gap.peers[0].id
        if name not in self._pools:
            able = [row for row in gap.peers if row.is_observed(self.context.modality)]
            donors = sorted([row for row in able if not row.gaps()] or able, key=lambda row: row.id)
            self._pools[name] = donors, digest([row.fingerprint for row in donors])
        return self._pools[name]

    def prepare(self, gaps: Sequence[Gap]) -> None:
        self.encoder.prepare(self.compared(gaps))

    def compared(self, gaps: Sequence[Gap]) -> list[str | View]:
        comparable = [gap for gap in gaps if not self.pool(gap)[0][0].gaps()]
        pools = {gap.peers[0].id: self.pool(gap)[0] for gap in comparable}
        rows = [gap.row for gap in comparable] + [row for donors in pools.values() for row in donors]
        return [item for row in rows for item in self.items(row)]

    def foresee(self, gaps: Sequence[Gap]) -> Borrowing:
        turns = {name: cycle(donors) for donors, name in map(self.pool, gaps)}
        fills = [self.lent_by(next(turns[self.pool(gap)[1]])) for gap in gaps]
        return Borrowing({self.encoder: self.compared(gaps)}, fills)

    def generate(self, jobs: Sequence[Job]) -> list[Fill]:
        return [self.lent_by(self.choose(job)) for job in jobs]

    def lent_by(self, donor: Row) -> Fill:
        if self.compares_texts:
            return Fill(picture=donor.image, source=f"row {donor.id}")
        return Fill(texts=donor.texts, source=f"row {donor.id}")

    def choose(self, job: Job) -> Row:
        donors, name = self.pool(job.gap)
        if donors[0].gaps():  # they lack the modality to compare by
            return donors[job.seed % len(donors)]
        if name not in self._embeddings:
            self._embeddings[name] = torch.stack([self.embed(donor) for donor in donors])
        return donors[int((self._embeddings[name] @ self.embed(job.gap.row)).argmax())]

    def items(self, row: Row) -> Sequence[str | View]:
        return row.texts if self.compares_texts else [View(row.picture)]

    def embed(self, row: Row) -> Tensor:
        """The mean token state of the row's texts, or its picture's class token; of unit length."""
        features = [self.encoder.lookup(item) for item in self.items(row)]
        vectors = [values[1:].mean(0) if self.compares_texts else values[0] for values in features]
        return normalize(torch.stack(vectors).mean(0), dim=0)

    def release(self) -> None:
        self._embeddings.clear()
