"""One round after another: sample, fit, sum, step, score.

A round's record has its `round` (from 1), the `clients` that trained, those that `diverged`, the `lr`, the
`loss` with its terms in `losses`, the `seconds` and the `communicated_values`. Under masks, `masked` has the
sites' total of rows and the number that diverged, and the loss has no terms. A scored round adds `metrics`,
`validation`, the `by_*` scores and `answers`. Only the last is calibrated and has the details of
results.json. Its `shifts` say how each site's score moves without each fold of its rows.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fedmm.evaluation.scoring import SCORES, Scored, Scoring
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.aggregators.base import values_sent
from fedmm.federation.directions import compare_directions
from fedmm.federation.messages import Update
from fedmm.federation.server import Server
from fedmm.federation.state import State
from fedmm.method import RoundContext, Tensors
from fedmm.method.tensors import count_values

RoundRecord = dict[str, Any]  # a line of rounds.jsonl


class Runtime(ABC):
    """It carries messages to the clients and back, and decides nothing."""

    @abstractmethod
    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        """The updates that reach this process. A client with no rows sends none."""

    @abstractmethod
    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        """The sum of all that are scored."""

    def attendance(self) -> RoundRecord:
        """What it adds to the round's record, about the sites that took part."""
        return {}

    def checkpoint(self, server: State) -> State:
        """The server's state, with any that the clients cannot store themselves."""
        return server

    def restore(self, checkpoint: State, history: Sequence[RoundRecord] = ()) -> State:
        """Go on from a checkpoint, which these rounds led to. Returns the server's part of it."""
        return checkpoint

    def end_round(self) -> None:  # noqa: B027  # most have nothing to do
        """The round is in the checkpoint, so nothing else of it need be kept."""


def run_rounds(server: Server, runtime: Runtime) -> Iterator[Scored]:
    """Yield each round, once the server and the clients are ready for a checkpoint."""
    for context in server.rounds_left():
        started = time.perf_counter()
        record = _train(server, runtime, context)
        scores, mistakes = score_round(server, runtime, server.scoring)
        yield Scored(
            record | {"seconds": time.perf_counter() - started} | scores | runtime.attendance(), mistakes
        )


def score_round(server: Server, runtime: Runtime, scoring: Scoring) -> Scored:
    """The scores of the round that the server has just trained, if they are due."""
    context = server.last_context
    ask = partial(runtime.evaluate, server.model, context)
    if context.round == context.rounds:
        return scoring.last_scores(ask)
    return Scored(scoring.scores(ask) if server.is_scored(context) else dict.fromkeys(SCORES), {})


def _train(server: Server, runtime: Runtime, context: RoundContext) -> RoundRecord:
    before, clients, totals = server.prompt_tokens(server.broadcast), server.sample(context), []
    sent = 0
    for exchange in server.exchanges(context):
        total = server.receive(runtime.fit(clients, server.broadcast, exchange), exchange)
        server.step(total, exchange)
        totals.append(replace(total, mean={}, sums={}))
        returned = sum(log.values for log in total.logs)
        sent += values_sent(server.aggregator, len(total.logs), count_values(server.broadcast), returned)

    logs, losses = totals[0].logs, totals[0].losses
    masked = {"rows": totals[0].masked_rows, "diverged": totals[0].masked_diverged}
    after = server.prompt_tokens(server.broadcast)
    moved = {log.client: log.prompt_tokens for log in logs if log.prompt_tokens}
    return {
        "round": context.round,
        "clients": [log.client for log in logs],
        "diverged": [log.client for log in logs if log.diverged],
        "lr": context.lr,
        "loss": sum(losses.values()) if losses else None,
        "losses": losses,
        "communicated_values": sent,
        "directions": compare_directions(before, moved, after) if before else None,
        **({} if masked["rows"] is None else {"masked": masked}),
    }
