"""Score each client's model on rows in the client's own label proportions. Clients count by their size."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import Literal

from pydantic import Field

from fedmm.data.rows import Row
from fedmm.data.splits import Splits
from fedmm.evaluation.scenarios import EvaluationContext, HeldOut, Kind, PersonalModel, Query, Scenario
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import derive_seed


class Personalised(Scenario):
    class Options(Scenario.Options):
        model: Literal["auto", "local", "adapted"] = Field(
            "auto", description="`auto` is `adapted` if the method personalises, and otherwise `local`."
        )
        site_weights: Literal["training_rows", "test_rows"] = Field(
            "training_rows", description="What a table's sites count by. `test_rows` gives `global`'s mean."
        )

    options: Options
    personalised = True

    def arrange(self, splits: Splits, seed: int) -> Splits:
        train, test = ({(row.label, row.domain) for row in rows} for rows in (splits.train, splits.test))
        if not train & test:
            raise UserError("No client trains on a class that has test rows. Choose another data.split.")
        return splits

    def personal_model(self, method_personalises: bool) -> PersonalModel:
        if self.options.model == "auto":
            return "adapted" if method_personalises else "local"
        return self.options.model

    def held_out(self, context: EvaluationContext) -> list[HeldOut]:
        at_their_sites = partial(_at_their_sites, by_size=self.options.site_weights == "training_rows")
        share_out = at_their_sites if context.data.sites else _in_their_proportions
        tests, validations = (
            share_out(context, rows) for rows in (context.data.test, context.data.validation)
        )
        if not any(tests):
            raise UserError("No test row belongs to a client that trains. Choose the global scenario.")
        held_out: list[HeldOut] = []
        seen: set[str] = set()
        for held, test, validation in zip(context.holdings, tests, validations, strict=True):
            ids = {row.id for row, _ in (*test, *validation)}
            held_out.append(HeldOut(test, validation, held.total(), repeats=ids & seen))
            seen |= ids
        return held_out


def _at_their_sites(context: EvaluationContext, rows: Sequence[Row], by_size: bool) -> list[list[Query]]:
    """A real site has its own held-out rows. One with no training rows is no client, and is not scored."""
    by_site = defaultdict(list)
    for row in rows:
        by_site[row.site].append(row)
    return [
        [Query(row, held.total() / len(by_site[site]) if by_size else 1) for row in by_site[site]]
        for site, held in zip(context.data.sites or (), context.holdings, strict=True)
    ]


def _in_their_proportions(context: EvaluationContext, rows: Sequence[Row]) -> list[list[Query]]:
    queries = []
    for held, hand in zip(context.holdings, _deal(context, rows), strict=True):
        scored = sum(held[kind] for kind in hand)  # a class with no held-out row has no say
        weights = {kind: held.total() * held[kind] / scored / len(own) for kind, own in hand.items()}
        queries.append([Query(row, weights[kind]) for kind, own in hand.items() for row in own])
    return queries


def _deal(context: EvaluationContext, rows: Sequence[Row]) -> list[dict[Kind, list[Row]]]:
    """Each client's rows by kind. A class is cut as in training; a row on a cut goes both ways."""
    by_kind = defaultdict(list)
    for row in sorted(rows, key=lambda row: derive_seed(context.seed, "personalised", row.id)):
        by_kind[row.label, row.domain].append(row)
    totals: Counter[Kind] = Counter()
    for held in context.holdings:
        totals.update(held)
    dealt: Counter[Kind] = Counter()
    hands = []
    for held in context.holdings:
        hand = {}
        for kind in filter(by_kind.__contains__, held):
            start, end = (
                len(by_kind[kind]) * n / totals[kind] for n in (dealt[kind], dealt[kind] + held[kind])
            )
            hand[kind] = by_kind[kind][int(start) : ceil(end)]
        dealt.update(held)
        hands.append(hand)
    return hands
