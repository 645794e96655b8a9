"""FedMVP's aggregation: a client weighs more the more its model's features resemble the others'."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.config.options import Location
from fedmm.data.rows import NO_LABEL, Row
from fedmm.federation.aggregators.base import Aggregator, Server, Update, weighted_mean
from fedmm.federation.state import State
from fedmm.method import Tensors
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import rng_for

MIN_PROBE = 3  # with two rows, every pair of models has a CKA of 1
LOOKS = ("", "small ", "large ", "bright ", "dark ", "colorful ")
SETTINGS = ("up close", "from afar", "from the side", "in daylight", "in the shade", "on a plain background")


class CkaGraph(Aggregator):
    class Options(Aggregator.Options):
        probe: Location | None = Field(None, description="A public table; if unset, made from class names.")
        probe_size: int = Field(64, ge=MIN_PROBE, description="The most pairs to make or to read.")

    options: Options

    def probe(self, class_names: Sequence[str], kind: str | None) -> list[Row]:
        rows = self._read(self.options.probe) if self.options.probe else describe(class_names, kind)
        return rows[: self.options.probe_size]

    def _read(self, table: Location) -> list[Row]:
        from fedmm.data.tables.pairs import read_probe

        rows = read_probe(table)
        if len(rows) < MIN_PROBE:
            raise UserError(f"{table} has {len(rows)} rows. Give aggregator.probe at least {MIN_PROBE}.")
        return rows

    def aggregate(self, state: State, updates: Iterable[Update], server: Server) -> Tensors:
        # No weight is known until all have trained, so unlike FedAvg this holds the round's updates.
        held, features = [], []
        for update in updates:
            features.append((update.client, server.represent_probe(update.tensors).cpu()))
            on_cpu = {name: value.cpu() for name, value in update.tensors.items()}
            held.append(replace(update, tensors=on_cpu))
        by_client = dict(sorted(server.processes.gather(features), key=lambda pair: pair[0]))
        if not by_client:
            return state.shared
        weights = dict(
            zip(by_client, graph_weights(torch.stack(list(by_client.values()))).tolist(), strict=True)
        )
        weighted = (update.weighing(weights[update.client]) for update in held)
        return weighted_mean(weighted, state.shared, server.processes)


def describe(class_names: Sequence[str], kind: str | None) -> list[Row]:
    """Rows with a text and no image. Every class comes up once before any comes up again."""
    rng, phrases = rng_for("probe"), list(product(LOOKS, SETTINGS))
    wordings = {name: rng.permutation(len(phrases)) for name in class_names}
    rows: list[Row] = []
    for turn, label in product(range(len(phrases)), rng.permutation(len(class_names))):
        name = class_names[label]
        look, setting = phrases[wordings[name][turn]]
        text = f"a {look}{name}{f', a kind of {kind},' if kind else ''} seen {setting}."
        rows.append(Row(f"probe-{len(rows)}", NO_LABEL, None, (text,), gap="image"))
    return rows


def similarity(features: Tensor) -> Tensor:
    """Linear CKA between clients: `[K, rows, width]` to `[K, K]`. NaN for constant features."""
    unit = normalize(features.double(), dim=-1)
    centred = unit - unit.mean(1, keepdim=True)
    grams = (centred @ centred.mT).flatten(1)
    norms = grams.norm(dim=1, keepdim=True)
    grams = grams / norms.masked_fill(norms < 1e-10, torch.nan)  # below this, only rounding is left
    return grams @ grams.T


def graph_weights(features: Tensor) -> Tensor:
    degrees = similarity(features).sum(1)
    if not degrees.isfinite().all():
        degrees = torch.ones_like(degrees)
    return degrees / degrees.sum()
