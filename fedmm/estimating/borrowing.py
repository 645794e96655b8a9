"""Generators that choose among existing values. Nearly all their work is to encode what they compare.

That can take hours before the first fill, so it is counted as encoding and they are not tried.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fedmm.completion.generator import Fill, Gap
from fedmm.data.images.transforms import View
from fedmm.data.rows import Row
from fedmm.estimating.encoding import Wanted


class Borrowing(NamedTuple):
    compared: Wanted
    fills: list[Fill]  # for each gap, one that it might be given


def _retrieval(generator: Any, gaps: Sequence[Gap]) -> Borrowing:
    rows: dict[str, Row] = {}  # those to compare, by id
    turns: dict[str, int] = {}  # how often each pool of donors has been drawn on
    fills = []
    for gap in gaps:
        donors, name = generator.pool(gap)
        if not donors[0].gaps():  # otherwise they lack the modality to compare by
            rows[gap.row.id] = gap.row
            if name not in turns:
                rows.update((donor.id, donor) for donor in donors)
        turns[name] = turns.get(name, 0) + 1
        donor = donors[turns[name] % len(donors)]
        fills.append(Fill(picture=donor.image) if gap.modality == "image" else Fill(texts=donor.texts))
    return Borrowing(
        {generator.encoder: [item for row in rows.values() for item in generator.items(row)]}, fills
    )


def _search(generator: Any, gaps: Sequence[Gap]) -> Borrowing:
    (images, texts), pool = generator.towers, generator.pool
    compared: dict[Any, Sequence[Any]] = {
        images: [View(picture) for picture in (*generator.kept_out, *pool)],
        texts: [gap.row.texts[0] for gap in gaps],
    }
    return Borrowing(compared, [Fill(picture=pool[number % len(pool)]) for number in range(len(gaps))])


BORROWERS: dict[str, Callable[[Any, Sequence[Gap]], Borrowing]] = {"retrieval": _retrieval, "search": _search}
