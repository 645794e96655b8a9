"""One round after another: sample, fit, sum, step, score."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, Protocol

from fedmm.evaluation.scoring import SCORES, Scoring
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.directions import compare_directions
from fedmm.federation.inbox import Receipt
from fedmm.federation.messages import Update
from fedmm.federation.server import Server
from fedmm.method import RoundContext, Tensors, count_values
from fedmm.utils.processes import Processes


class Runtime(Protocol):
    """It carries messages to the clients and back, and decides nothing."""

    processes: Processes  # that each have a copy of the server

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        """The updates that reach this process. A client with no rows sends none."""

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        """The sum of all that are scored."""


def run_rounds(server: Server, runtime: Runtime) -> Iterator[dict[str, Any]]:
    """Yield each round's record, once the server and the clients are ready for a checkpoint."""
    return (records[0] for records in run_rounds_for(server, [(runtime, server.scoring)]))


def run_rounds_for(
    server: Server, scorers: Sequence[tuple[Runtime, Scoring]]
) -> Iterator[list[dict[str, Any]]]:
    """The first trains. The others have the same clients with other held-out rows, and get a record too."""
    for context in server.rounds_left():
        started = time.perf_counter()
        record, records = _train(server, scorers[0][0], context), []
        training = time.perf_counter() - started
        for runtime, scoring in scorers:
            started = time.perf_counter()
            scores = _score(server, runtime, scoring, context)
            records.append({**record, "seconds": training + time.perf_counter() - started, **scores})
        yield records


def _score(server: Server, runtime: Runtime, scoring: Scoring, context: RoundContext) -> dict[str, Any]:
    ask = partial(runtime.evaluate, server.model, context)
    if context.round == context.rounds:
        return scoring.last_scores(ask)
    return scoring.scores(ask) if server.is_scored(context) else dict.fromkeys(SCORES)


def _train(server: Server, runtime: Runtime, context: RoundContext) -> dict[str, Any]:
    before, clients, replies = server.prompt_tokens(server.broadcast), server.sample(context), []
    for exchange in server.exchanges(context):
        updates = runtime.fit(clients, server.broadcast, exchange)
        total = server.inbox(exchange).add_up(updates, runtime.processes)
        server.step(total, exchange)
        replies.append(total.receipts)
    return _record(server, before, replies, context)


def _record(
    server: Server, before: Tensors, replies: Sequence[Sequence[Receipt]], context: RoundContext
) -> dict[str, Any]:
    receipts = replies[0]
    terms = defaultdict(list)
    for receipt in receipts:
        for name, loss in receipt.losses.items():
            terms[name].append((loss, receipt.rows))
    losses = {name: fmean(*zip(*weighted, strict=True)) for name, weighted in terms.items()}
    after, sent = server.prompt_tokens(server.broadcast), count_values(server.broadcast)
    moved = {receipt.client: receipt.prompt_tokens for receipt in receipts if receipt.prompt_tokens}
    traffic = (server.strategy.traffic(len(each), sent, sum(one.values for one in each)) for each in replies)
    return {
        "round": context.round,
        "clients": [receipt.client for receipt in receipts],
        "diverged": [receipt.client for receipt in receipts if receipt.diverged],
        "lr": context.lr,
        "loss": sum(losses.values()) if losses else None,
        "losses": losses,  # each term's mean over the clients that had it
        "communicated_values": sum(traffic),
        "directions": compare_directions(before, moved, after) if before else None,
    }
