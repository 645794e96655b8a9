"""Timing the real method, clients and server on a few rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from fedmm.assembly.parties import (
    aggregator_for,
    client_setup,
    inference_for,
    rows_read,
    scoring_for,
    server_for,
)
from fedmm.assembly.privacy import guarantee_for, stages_for
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.encoders.image import Pixels
from fedmm.estimating.costs import Memory
from fedmm.estimating.meter import Meter
from fedmm.estimating.schedule import Phase, PhaseWork, descends, exchanges_of, rows_of_trainers
from fedmm.evaluation.inference import BATCH_SIZE
from fedmm.evaluation.scenarios import HeldOut, Query
from fedmm.evaluation.statistics import Request
from fedmm.federation.client import Client
from fedmm.federation.messages import Update
from fedmm.federation.server import drawn_for
from fedmm.federation.state import to_tensors
from fedmm.method import BaseMethod, RoundContext, Tensors
from fedmm.runtimes.simulation.trainer import Trainer
from fedmm.task import Task
from fedmm.utils.devices import is_accelerator
from fedmm.utils.hashing import rng_for
from fedmm.utils.storage import write_tensors

DIFFERENT_ROWS = 16  # only these are encoded; copies of them make up larger batches
FEW_ROWS = 2
SUMMED_ROWS = 1024  # the most that a client is given when it takes no steps
SLOW_ROW = 0.02  # seconds; a CPU then scores less than a whole batch
RATE = 1e-6  # so that nothing diverges on the repeated rows


@dataclass(frozen=True)
class PhaseRates:
    """Seconds for each."""

    exchange: float = 0
    client: float = 0
    batch: float = 0
    row: float = 0

    def seconds(self, work: PhaseWork) -> float:
        by_clients = self.client * work.clients + self.batch * work.batches + self.row * work.rows
        return self.exchange * work.exchanges + by_clients


@dataclass
class Rates:
    """What a trial measured. Times are in seconds, and sizes in bytes."""

    phases: dict[Phase, PhaseRates] = field(default_factory=dict)
    scored_model: float = 0
    scored_row: float = 0
    library_call: float = 0  # of all the `evaluate` library's metrics, on one set of rows
    checkpoint_byte: float = 0
    training_memory: Memory = field(default_factory=Memory)
    scoring_memory: Memory = field(default_factory=Memory)
    shared_bytes: int = 0
    server_bytes: int = 0  # all that the checkpoint holds of the server
    client_bytes: int = 0  # of one client's own tensors
    pixel_bytes: int = 0  # of one image, if the method keeps pixels at hand


class Trial:
    """The task's encoders must have a scratch cache. The method is left slightly trained."""

    def __init__(
        self, config: Config, task: Task, method: BaseMethod, data: FederatedData, probe: int, meter: Meter
    ) -> None:
        """`probe` is the number of the aggregator's probe rows."""
        if config.encoders.views != "live":  # a step costs the same whichever cached view it reads
            config = config.model_copy(update={"encoders": config.encoders.model_copy(update={"views": 1})})
        self.config, self.method, self.meter, self.data = config, method, meter, data
        self.sample = _sample(data.train or data.test)
        self.sizes = [len(rows) for rows in rows_of_trainers(config, data)]

        inference, aggregator = inference_for(config, task, method), aggregator_for(config)
        inference.feed.prepare(*rows_read(config, FederatedData([], [self.sample], [], self.sample), method))
        method.to(meter.device)
        stages = stages_for(guarantee_for(config, method, len(data.clients)), method)
        self.setup = client_setup(config, task, inference, aggregator, stages)
        self.trainer = Trainer(self.setup.training, config.speed.together)
        scoring, probe_rows = scoring_for(config, task, False), self._rows(probe)
        self.server = server_for(config, scoring, inference, aggregator, stages, len(self.sizes), probe_rows)
        self.own: Tensors = {}  # what a client keeps
        self.updates: list[Update] = []

    def measure(self, scratch: Path) -> Rates:
        rates = Rates()
        self.meter.reset_peak()
        for exchanges in exchanges_of(self.config, self.method):
            for phase, context in exchanges:
                if phase not in rates.phases:
                    rates.phases[phase] = self._time_phase(replace(context, lr=RATE))
        tensors, file = to_tensors(self.server.state), scratch / "checkpoint.safetensors"
        rates.shared_bytes, rates.server_bytes = _bytes_of(self.server.broadcast), _bytes_of(tensors)
        rates.client_bytes = _bytes_of(self.own)
        tensors = tensors | {f"client/{name}": value for name, value in self.own.items()}
        writing = self.meter.typical(partial(write_tensors, file, tensors, {}))
        file.unlink()
        rates.checkpoint_byte = writing / max(_bytes_of(tensors), 1)
        rates.training_memory = self.meter.peak()

        self.meter.reset_peak()
        rates.scored_model, rates.scored_row = self._time_scoring(context)
        rates.library_call = self._time_library()
        rates.scoring_memory = self.meter.peak()
        for source in self.method.inputs:
            if isinstance(source, Pixels) and source.prefetcher.kept:
                rates.pixel_bytes = next(iter(source.prefetcher.kept.values())).nbytes
        return rates

    def _time_phase(self, context: RoundContext) -> PhaseRates:
        """Some methods pay for each batch and others for each row, so a short and a full one are timed."""
        config, takes_steps = self.config, descends(self.method, context)
        drawn = drawn_for(context.round, self.method, config.federation, len(self.sizes), config.seed)
        if not drawn:
            return PhaseRates()
        clients = min(self.trainer.at_once, len(drawn))
        reads_pixels = any(isinstance(source, Pixels) for source in self.method.inputs)
        many = min(max(self.sizes), config.optim.batch_size if takes_steps or reads_pixels else SUMMED_ROWS)
        few = min(FEW_ROWS, many)

        def seconds(rows: int, epochs: int) -> float:
            return (
                self.meter.typical(partial(self._fit, clients, self._rows(rows), epochs, context)) / clients
            )

        # 1. The clients' side, after a warm-up.
        self._fit(clients, self._rows(few), 1, context)
        self.server.state.shared = _nudged(self.server.broadcast)
        opening = self.meter.once(partial(self._fit, clients, self._rows(few), 1, context))
        short, step = seconds(few, 1), 0.0
        if takes_steps:
            epochs = 3 if short * clients > 0.1 else 9
            step = max(seconds(few, epochs) - short, 0) / (epochs - 1)
        row = max(seconds(many, 1) - short, 0) / (many - few) if many > few else 0
        batch = max(step - few * row, 0)

        # 2. The server's side: what grows with the updates, and what does not.
        updates, receive = self.updates, partial(self.server.receive, context=context)
        once = self.meter.typical(partial(receive, updates))
        twice = self.meter.typical(partial(receive, updates * 2))
        adding = min(max(twice - once, 0), once)
        stepping = self.meter.once(partial(self.server.step, receive(updates), context))
        self.updates = []

        # Where clients share some of their first step, one pays for it, and `client` is negative.
        shared = max(opening - short * clients, 0)
        client = short - batch - few * row + adding / clients
        return PhaseRates(shared + once - adding + stepping, client, batch, row)

    def _fit(self, count: int, rows: Sequence[Row], epochs: int, context: RoundContext) -> None:
        # It is changed in place, since a copy would hold a second optimiser's state.
        object.__setattr__(self.setup.training, "epochs", epochs)
        self.updates, self.own = [], {}
        clients = [Client(number, rows, HeldOut(), self.setup) for number in range(count)]
        self.updates = list(self.trainer.fit(clients, self.server.broadcast, context))
        personal = {f"personal/{name}": value for name, value in clients[0].personal.items()}
        self.own = clients[0].private | personal

    def _time_scoring(self, context: RoundContext) -> tuple[float, float]:
        """The seconds for each model that is loaded, and for each row that it predicts."""
        evaluator, request = self.setup.evaluator, Request()
        few = self._held_out(1)
        cases = len(evaluator.evaluation_set([few], request).rows)
        if not cases:
            return 0, 0
        score_few = partial(evaluator.evaluate, few, None, request)

        def load_and_score() -> None:
            evaluator.inference.load(self.setup.untrained | self.server.model, context)
            score_few()

        # A prompt method encodes its classes at a model's first batch, so that is not repeated.
        first = self.meter.once(load_and_score)
        again = self.meter.typical(score_few)
        is_slow = again / cases > SLOW_ROW and not is_accelerator(self.meter.device)
        many = self._held_out(max((DIFFERENT_ROWS if is_slow else BATCH_SIZE) // cases, 1))
        rows = len(evaluator.evaluation_set([many], request).rows)
        row = self.meter.typical(partial(evaluator.evaluate, many, None, request)) / rows
        if is_accelerator(self.meter.device):  # its first batch also chose kernels, which happens only once
            first = min(first, self._time_new_model(context, few))
        return max(first - cases * row, 0), row

    def _time_library(self) -> float:
        library = self.server.scoring.library
        if not library.metrics:
            return 0
        request = Request(rows=library.rows_wanted)
        statistics = self.setup.evaluator.evaluate(self._held_out(DIFFERENT_ROWS), None, request)
        return self.meter.typical(partial(library.measure, statistics.group("case", "").answered))

    def _time_new_model(self, context: RoundContext, held_out: HeldOut) -> float:
        client = Client(0, (), held_out, self.setup)
        return self.meter.once(partial(client.evaluate, _nudged(self.server.model), context, Request()))

    def _held_out(self, count: int) -> HeldOut:
        """The sample under labels of the test rows, which decide the classes to choose among."""
        pairs = zip(self._rows(count), self.data.test, strict=False)
        return HeldOut([Query(replace(row, label=own.label, labels=own.labels)) for row, own in pairs])

    def _rows(self, count: int) -> list[Row]:
        rows = islice(cycle(self.sample), count)
        return [replace(row, id=f"trial-{number}", original=None) for number, row in enumerate(rows)]


def _sample(rows: Sequence[Row]) -> list[Row]:
    """The first few are complete, if any is, since a method may skip a batch that has no pairs."""
    drawn = [rows[number] for number in rng_for("trial").permutation(len(rows))[:DIFFERENT_ROWS]]
    first = [row for row in drawn if not row.missing()][:FEW_ROWS]
    return [_with_one_text(row) for row in dict.fromkeys([*first, *drawn])]


def _with_one_text(row: Row) -> Row:
    """As many captions as before, but only one to encode."""
    texts = {name: own[:1] * len(own) for name, own in row.values.items() if isinstance(own, tuple)}
    return replace(row, values={**row.values, **texts})


def _nudged(model: Tensors) -> Tensors:
    """As in a new round, nothing that was computed from the old values can be used again."""
    return {name: value * (1 + RATE) for name, value in model.items()}


def _bytes_of(tensors: Tensors) -> int:
    return sum(value.nbytes for value in tensors.values())
