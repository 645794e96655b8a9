"""Simulated missing modalities."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import floor

from pydantic import Field

from fedmm.data.rows import Modality, Row
from fedmm.hashing import derive_seed
from fedmm.options import Section, Share


class Missing(Section):
    ratio: Share = Field(0.0, description="Share of training rows that lose one modality.")
    image_share: Share = Field(0.5, description="Share of those that lose the image, not the text.")
    test_ratio: Share = Field(0.0, description="As `ratio`, for validation and test rows.")


def open_gaps(rows: Sequence[Row], ratio: float, image_share: float, seed: int) -> list[Row]:
    """Of n complete rows, m = floor(ratio n) get a gap: floor(image_share m) in the image.

    A row's place in line and the modality it loses do not depend on the ratio, so the gaps at a higher
    ratio include those at a lower one. Labels play no part.
    """
    line = sorted((row.id for row in rows if row.gap is None), key=lambda id_: derive_seed(seed, "gaps", id_))
    share = Fraction(str(image_share))  # as typed: in binary, 0.29 * 100 falls short of 29
    losses: dict[str, Modality] = {
        row_id: "image" if floor(share * (place + 1)) > floor(share * place) else "text"
        for place, row_id in enumerate(line[: floor(Fraction(str(ratio)) * len(line))])
    }
    return [row.without(losses[row.id]) if row.id in losses else row for row in rows]


def count_gaps(rows: Iterable[Row]) -> dict[str, int]:
    counts = {"complete": 0, "no_image": 0, "no_text": 0}
    for row in rows:
        counts[f"no_{row.gap}" if row.gap else "complete"] += 1
    return counts
