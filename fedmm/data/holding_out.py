"""Drawing test or validation rows, so that no unit of rows is on both sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fedmm.data.rows import Row
from fedmm.data.units import Unit
from fedmm.utils.hashing import derive_seed


def hold_out(units: Sequence[Unit], share: float, seed: int, purpose: str) -> set[str]:
    """The ids of a share of each domain's rows, class by class. A class keeps at least one unit."""
    by_domain = defaultdict(list)
    for unit in units:
        by_domain[unit[0].domain].append(unit)
    return {row.id for own in by_domain.values() for row in _drawn(own, share, seed, purpose)}


def _drawn(units: Sequence[Unit], share: float, seed: int, purpose: str) -> list[Row]:
    by_label = defaultdict(list)
    for unit in sorted(units, key=lambda unit: derive_seed(seed, purpose, unit[0].id)):
        by_label[Counter(row.label for row in unit).most_common(1)[0][0]].append(unit)
    claims = [
        ((place + 0.5) / len(members), derive_seed(seed, purpose, "tie", unit[0].id), unit)
        for members in by_label.values()
        for place, unit in enumerate(members[1:])
    ]
    wanted, held = round(share * sum(map(len, units))), list[Row]()
    ranked = [unit for *_, unit in sorted(claims, key=lambda claim: claim[:2])]
    for unit in ranked:
        if len(unit) < 2 * (wanted - len(held)):  # it brings the total closer
            held += unit
    return [*sorted(ranked, key=len)[0]] if wanted and ranked and not held else held
