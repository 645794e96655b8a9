"""A client's round: a function of the broadcast tensors, its own rows and private tensors, and a context."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.data.rows import Row
from fedmm.data.units import without_repeats
from fedmm.encoders.feed import Draw, Feed, shuffled, with_dropout
from fedmm.federation.optim import Optim, Stepper
from fedmm.federation.penalties import Penalty
from fedmm.federation.stages import UpdateStage
from fedmm.method import BaseMethod, LocalWork, Method, RoundContext, Tensors, modality_shares
from fedmm.method.tensors import read_from, write_to
from fedmm.utils.batching import chunks
from fedmm.utils.devices import Precision
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import rng_for, torch_seeded


class Assignment(NamedTuple):
    """A client's own part of its round's arguments."""

    private: Tensors
    rows: Sequence[Row]
    context: RoundContext


@dataclass(frozen=True)
class LocalResult:
    shared: Tensors
    private: Tensors
    losses: dict[str, float]  # each term's mean over the rows seen
    sums: Tensors = field(default_factory=dict)

    def is_finite(self) -> bool:
        # A sum is not finite if any of its terms is not, and takes one pass with no mask to allocate.
        groups = (self.shared, self.private, *({name: value} for name, value in self.sums.items()))
        sums = ([value.sum() for value in each.values()] for each in groups)
        return all(map(isfinite, self.losses.values())) and all(
            torch.stack(each).isfinite().all() for each in sums if each
        )


@dataclass(frozen=True)
class LocalTraining:
    """`method` is the process's one resident model, which serves its clients in turn."""

    method: BaseMethod
    feed: Feed
    optim: Optim
    epochs: int
    precision: Precision
    penalty: Penalty | None
    dropout: float = 0  # of a modality
    by_modality: bool = False
    stages: Sequence[UpdateStage] = ()
    _guarded_rounds: set[int] = field(default_factory=set)

    @property
    def gradient_method(self) -> Method:
        assert isinstance(self.method, Method), "a closed-form method takes no steps"
        return self.method

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.gradient_method, self.optim, self.precision, self.feed.device)

    def steps(self, rows: Sequence[Row], seed: int) -> list[Sequence[Sequence[Draw]]]:
        """The batches of each step of a round."""
        size, plan = self.optim.batch_size, []
        for epoch in range(self.epochs):
            batches = shuffled(self._seen(rows, seed, epoch), size, rng_for(seed, "batches", epoch))
            plan += chunks(batches, self.optim.accumulation)
        return plan

    def shares(self, rows: Sequence[Row], seed: int) -> dict[str, float]:
        """Of the rows as a round showed them, the share that trained each parameter, where not all did."""
        if not isinstance(self.method, Method):
            return {}
        if self.dropout:
            rows = [row for epoch in range(self.epochs) for row in self._seen(rows, seed, epoch)]
        shares = (modality_shares(self.method, rows) if self.by_modality else {}) | self.method.shares(rows)
        return {name: float(share) for name, share in shares.items()}

    def _seen(self, rows: Sequence[Row], seed: int, epoch: int) -> Sequence[Row]:
        return (
            with_dropout(rows, self.dropout, rng_for(seed, "modality dropout", epoch))
            if self.dropout
            else rows
        )

    def run(
        self, broadcast: Tensors, private: Tensors, rows: Sequence[Row], context: RoundContext
    ) -> LocalResult:
        self._load(broadcast | private, context)
        losses: dict[str, float] = {}
        rows = without_repeats(rows) if self.method.counts_copies_once else rows
        work = LocalWork(
            context,
            [label for row in rows for label in row.all_labels],
            len(rows),
            train=lambda: losses.update(self._descend(broadcast, rows, context)),
            batches=partial(self.feed.in_order, rows, self.optim.batch_size),
            variants=partial(self.feed.variants, rows),
            groups=[row.group for row in rows],
            preview=partial(self._preview, context),
            units=[row.unit or row.group for row in rows],
        )
        with torch_seeded(context.seed, "dropout"), self._guarding_buffers(context):
            sent = self.method.client_update(work)
        if not isinstance(sent, dict) or not all(isinstance(value, Tensor) for value in sent.values()):
            raise UserError("`client_update` must return a dict of the tensors to send.")
        shared: Tensors = {}
        sums: Tensors = {}
        kept = read_from(self.method, private.keys() - sent.keys())
        for name, value in sent.items():
            group = kept if name in private else shared if name in broadcast else sums
            device = self.feed.device if group is shared else "cpu" if group is kept else value.device
            group[name] = value.detach().to(device, copy=True)
        return LocalResult(shared, kept, losses, sums)

    def _preview(self, context: RoundContext, sums: Tensors) -> Tensors:
        for stage in self.stages:
            sums = stage.preview(sums, context)
        return sums

    @contextmanager
    def _guarding_buffers(self, context: RoundContext) -> Iterator[None]:
        """One that training changes would pass from client to client, and never be saved."""
        is_first = context.round not in self._guarded_rounds
        self._guarded_rounds.add(context.round)
        before = {name: value.clone() for name, value in _kept_buffers(self.method)} if is_first else {}
        yield
        after = dict(_kept_buffers(self.method)) if before else {}
        if changed := [
            name for name, old in before.items() if name not in after or not after[name].equal(old)
        ]:
            raise UserError(
                f"Training changed the buffers {first_few(changed)} of {self.method.options.name}, but only "
                "parameters are averaged and saved. In place of BatchNorm, use LayerNorm or GroupNorm, "
                "or keep a pretrained one in eval mode."
            )

    def adapt(self, tensors: Tensors, rows: Sequence[Row], context: RoundContext) -> Tensors:
        """The model after the method has fitted it to these rows."""
        self._load(tensors, context)
        with torch_seeded(context.seed, "dropout"):
            self.gradient_method.adapt(
                self.feed.epoch(rows, self.optim.batch_size, rng_for(context.seed, "batches"))
            )
        return read_from(self.method, tensors)

    def _load(self, tensors: Tensors, context: RoundContext) -> None:
        write_to(self.method, tensors)
        self.method.train()
        self.method.enter_round(context)

    def _descend(self, broadcast: Tensors, rows: Sequence[Row], context: RoundContext) -> dict[str, float]:
        self.stepper.start(context.lr)
        penalty = partial(self.penalty, self.method.trained(), broadcast) if self.penalty else dict
        totals: Tensors = defaultdict(lambda: torch.zeros((), device=self.feed.device))
        seen: Counter[str] = Counter()
        steps = self.steps(rows, context.seed)
        batches = self.feed.batches(chain.from_iterable(steps))
        for step in steps:
            size = sum(map(len, step))
            for name, loss in self.stepper.step([next(batches) for _ in step], penalty).items():
                totals[name] += loss * size
                seen[name] += size
        self.method.zero_grad()
        return {name: total.item() / seen[name] for name, total in totals.items()}


def _kept_buffers(method: BaseMethod) -> Iterator[tuple[str, Tensor]]:
    """Those that are part of a model's state, and not a mere cache."""
    buffers = dict(method.named_buffers())
    return ((name, buffers[name]) for name in (method.state_dict() if buffers else ()) if name in buffers)
