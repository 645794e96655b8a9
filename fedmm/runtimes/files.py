"""The runtime whose messages have all arrived, as one file from each site."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.messages import Update
from fedmm.federation.rounds import RoundRecord, Runtime
from fedmm.method import RoundContext, Tensors


@dataclass
class Files(Runtime):
    updates: Mapping[str, Update]  # by site
    is_private: bool  # then no update tells its number of rows

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        updates = list(self.updates.values())
        return (replace(updates[number], client=number) for number in clients)

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        """No site is there to be scored."""
        return Statistics()

    def attendance(self) -> RoundRecord:
        rows = {site: update.rows for site, update in self.updates.items()}
        return {"rows": None if self.is_private else rows, "absent": []}
