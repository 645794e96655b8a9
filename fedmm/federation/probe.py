"""Public rows on which the server may run clients' models."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
from pydantic import Field
from torch import Tensor

from fedmm.data.rows import Row
from fedmm.data.tables.pairs import read_probe
from fedmm.evaluation.inference import Inference
from fedmm.method import RoundContext, Tensors
from fedmm.options import Location, Section, Size
from fedmm.utils.batching import chunks
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import rng_for

MIN_PROBE = 3  # with two rows, every pair of models has a CKA of 1
LOOKS = ("", "small ", "large ", "bright ", "dark ", "colorful ")
SETTINGS = ("up close", "from afar", "from the side", "in daylight", "in the shade", "on a plain background")


class ProbeSettings(Section):
    probe: Location | None = Field(None, description="A public table; if unset, made from class names.")
    probe_size: Size = Field(64, ge=MIN_PROBE, description="The most pairs to make or to read.")


def probe_rows(settings: ProbeSettings, class_names: Sequence[str], kind: str | None) -> list[Row]:
    rows = read_probe(settings.probe) if settings.probe else describe(class_names, kind)
    if len(rows) < MIN_PROBE:
        raise UserError(f"{settings.probe} has {len(rows)} rows. Give aggregator.probe at least {MIN_PROBE}.")
    return rows[: settings.probe_size]


def describe(class_names: Sequence[str], kind: str | None) -> list[Row]:
    """Rows with a text and no image. Every class comes up once before any comes up again."""
    rng, phrases = rng_for("probe"), list(product(LOOKS, SETTINGS))
    wordings = {name: rng.permutation(len(phrases)) for name in class_names}
    rows: list[Row] = []
    for turn, label in product(range(len(phrases)), rng.permutation(len(class_names))):
        name = class_names[label]
        look, setting = phrases[wordings[name][turn]]
        text = f"a {look}{name}{f', a kind of {kind},' if kind else ''} seen {setting}."
        rows.append(Row.of(f"probe-{len(rows)}", None, (text,)))
    return rows


@dataclass(frozen=True)
class Probe:
    rows: Sequence[Row]  # with their gaps filled
    inference: Inference
    untrained: Tensors  # in place of the tensors that clients keep
    batch_size: int

    def represent(self, shared: Tensors, context: RoundContext) -> Tensor:
        self.inference.load(shared | self.untrained, context)
        return torch.cat([self.inference.representation(rows) for rows in chunks(self.rows, self.batch_size)])
