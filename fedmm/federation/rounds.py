"""One round after another: sample, fit, sum, step, score."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Protocol

from fedmm.evaluation.scenarios import SCORES
from fedmm.evaluation.statistics import Statistics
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

    def evaluate(self, model: Tensors, context: RoundContext) -> Statistics:
        """The sum of all that are scored."""


def run_rounds(server: Server, runtime: Runtime) -> Iterator[dict[str, Any]]:
    """Yield each round's record, once the server and the clients are ready for a checkpoint."""
    for context in server.rounds_left():
        started = time.perf_counter()
        record, scores = _train(server, runtime, context), dict.fromkeys(SCORES)
        if server.is_scored(context):
            scores = server.scenario.scores(runtime.evaluate(server.model, context))
        yield {**record, "seconds": time.perf_counter() - started, **scores}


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
