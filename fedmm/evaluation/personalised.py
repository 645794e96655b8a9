"""Score each client's model on rows in the client's own label proportions. Clients count by their size."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil
from typing import Literal

from pydantic import Field

from fedmm.data.rows import Row
from fedmm.data.splits import Splits
from fedmm.evaluation.scenarios import Kind, PersonalModel, Scenario, Stage
from fedmm.evaluation.scoring import Models, Question
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import derive_seed


class Personalised(Scenario):
    class Options(Scenario.Options):
        model: Literal["auto", "local", "adapted"] = Field(
            "auto", description="`auto` is `adapted` if the method personalises, and otherwise `local`."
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

    def questions(self, stage: Stage, rows: Sequence[Row], models: Models) -> list[Question]:
        if stage.data.sites:
            return _at_their_sites(stage, rows)
        questions = []
        for client, (held, hand) in enumerate(zip(stage.holdings, _deal(stage, rows), strict=True)):
            scored = sum(held[kind] for kind in hand)  # a class with no held-out row has no say
            for kind, own in hand.items():
                weight = held.total() * held[kind] / scored / len(own)
                questions += [Question(client, row, weight) for row in own]
        return questions


def _at_their_sites(stage: Stage, rows: Sequence[Row]) -> list[Question]:
    """A real site has its own held-out rows. One with no training rows is no client, and is not scored."""
    client_of = {site: client for client, site in enumerate(stage.data.sites or ())}
    owned = sorted(
        ((client_of[row.site], row) for row in rows if row.site in client_of), key=lambda pair: pair[0]
    )
    counts = Counter(client for client, _ in owned)
    return [Question(client, row, stage.holdings[client].total() / counts[client]) for client, row in owned]


def _deal(stage: Stage, rows: Sequence[Row]) -> list[dict[Kind, list[Row]]]:
    """Each client's rows by kind. A class is cut as in training; a row on a cut goes both ways."""
    by_kind = defaultdict(list)
    for row in sorted(rows, key=lambda row: derive_seed(stage.seed, "personalised", row.id)):
        by_kind[row.label, row.domain].append(row)
    totals: Counter[Kind] = Counter()
    for held in stage.holdings:
        totals.update(held)
    dealt: Counter[Kind] = Counter()
    hands = []
    for held in stage.holdings:
        hand = {}
        for kind in filter(by_kind.__contains__, held):
            start, end = (
                len(by_kind[kind]) * n / totals[kind] for n in (dealt[kind], dealt[kind] + held[kind])
            )
            hand[kind] = by_kind[kind][int(start) : ceil(end)]
        dealt.update(held)
        hands.append(hand)
    return hands
