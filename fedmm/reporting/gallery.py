"""A sample of the filled gaps: what was present, what was made, and what had been hidden."""

import io
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

from fedmm.completion.generator import Outcome
from fedmm.completion.outcomes import FILLED, Completion
from fedmm.data.rows import Picture, Row
from fedmm.data.splits import Splits
from fedmm.reporting.templating import data_url
from fedmm.utils.hashing import derive_seed

SAMPLES = {"filled": 12, "rejected": 6, "failed": 6}  # for each modality
THUMBNAIL = (192, 192)


@dataclass(frozen=True)
class Content:
    picture: str | None = None  # a data URL
    text: str | None = None


@dataclass(frozen=True)
class Card:
    label: str
    place: str
    present: Content
    made: Content
    original: Content
    outcome: Outcome
    score: float | None


def sample_cards(splits: Splits, completion: Completion) -> dict[str, list[Card]]:
    """Cards under their headings. They are drawn at random, not picked, from each split in turn."""
    originals = {row.id: row for row in (*splits.train, *splits.validation, *splits.test)}
    groups: dict[tuple[str, str], dict[str, list[tuple[Row, str]]]] = defaultdict(lambda: defaultdict(list))
    located = (each for each in completion.before.located_rows() if each[2].id in completion.outcomes)
    for split, client, row in sorted(located, key=lambda each: derive_seed("gallery", each[2].id)):
        status = completion.outcomes[row.id].status
        place = f"{split} row" if client is None else f"client {client}"
        groups["filled" if status in FILLED else status, row.missing()[0]][split].append((row, place))

    def card(row: Row, place: str) -> Card:
        outcome, original = completion.outcomes[row.id], originals[row.id]
        return Card(
            label=completion.before.label_of(row, ", "),
            place=place,
            present=_cell(row.image, row.texts),
            made=_cell(outcome.fill.picture, outcome.fill.texts),
            original=_cell(original.image, ()) if row.image is None else _cell(None, original.texts),
            outcome=outcome,
            score=completion.scores.get(row.id),
        )

    return {
        f"{kind.capitalize()} {modality}s": [
            card(*each) for each in islice(filter(None, chain(*zip_longest(*by_split.values()))), count)
        ]
        for kind, count in SAMPLES.items()
        for modality in completion.generators
        if (by_split := groups.get((kind, modality)))
    }


def _cell(picture: Picture | None, texts: tuple[str, ...]) -> Content:
    if picture is None:
        return Content(text=texts[0] if texts else None)
    return Content(picture=thumbnail(picture))


def thumbnail(picture: Picture) -> str:
    image, buffer = picture.decode(), io.BytesIO()
    image.thumbnail(THUMBNAIL)
    image.save(buffer, "JPEG", quality=80)
    return data_url(buffer.getvalue(), "image/jpeg")
