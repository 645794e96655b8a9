"""The runtime whose messages have all arrived, as one file from each site."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.messages import Update
from fedmm.federation.rounds import RoundRecord, Runtime
from fedmm.method import RoundContext, Tensors
from fedmm.utils.console import progress


@dataclass
class Files(Runtime):
    sites: Sequence[str]
    read: Callable[[int], Update]  # a site's, by its number
    hides_rows: bool  # under noise or masks, no update tells its number of rows
    _rows: dict[str, int] = field(default_factory=dict)

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        with progress("Reading", len(clients), "file", keep=False) as bar:
            for number in clients:
                update = self.read(number)
                self._rows[self.sites[number]] = update.rows
                yield update
                bar.update()

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        """No site is there to be scored."""
        return Statistics()

    def attendance(self) -> RoundRecord:
        return {"rows": None if self.hides_rows else self._rows, "absent": []}
