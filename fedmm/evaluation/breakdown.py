"""Where a model goes wrong on some rows: by class, by pair of classes, and by its confidence."""

from collections.abc import Sequence
from typing import Any

from fedmm.data.dataset_table import distinct_names
from fedmm.evaluation.metrics import outcomes_of, reliability_of
from fedmm.evaluation.statistics import Counts, Details

MOST_IN_MATRIX = 20  # classes
MOST_PAIRS = 15


def break_down(counts: Counts, details: Details, class_names: Sequence[str]) -> dict[str, Any]:
    """Where rows are weighted, so are the shares; `rows` counts each row once."""
    names, outcomes = distinct_names(class_names), outcomes_of(counts).tolist()
    labels, bins = range(len(names)), reliability_of(counts)

    def share(label: int, weight: float) -> float:
        return weight / outcomes[label][2] if weight else 0

    lines = counts.confusion
    has_matrix = not counts.is_multi_label and len(names) <= MOST_IN_MATRIX
    return {
        "by_class": {
            names[label]: {
                "precision": hits / said if said else 0,
                "recall": hits / held if held else None,
                "f1": 2 * hits / (said + held),
                "rows": details.rows_by_label.get(label, 0),
            }
            for label, (hits, said, held) in enumerate(outcomes)
            if said or held
        },
        "confusion": [
            [share(label, lines.get(label, {}).get(said, 0)) for said in labels] for label in labels
        ]
        if has_matrix
        else None,
        "confused": [
            {"label": names[label], "prediction": names[said], "share": share(label, weight)}
            for label, said, weight in _commonest_pairs(counts, details)
        ],
        "reliability": [
            {"confidence": confidence / weight, "accuracy": hits / weight, "share": weight / bins[:, 0].sum()}
            for weight, confidence, hits in bins.tolist()
            if weight
        ],
    }


def _commonest_pairs(counts: Counts, details: Details) -> list[tuple[int, int, float]]:
    """A label, one given in its place, and the weight of those rows."""
    if counts.outcomes is None:
        pairs = [(label, said, weight) for label, said, weight in counts.cells() if label != said]
    else:
        swaps = details.swaps.cells().heaviest(MOST_PAIRS)
        pairs = list(zip(swaps.lines.tolist(), swaps.columns.tolist(), swaps.weights.tolist(), strict=True))
    return sorted(pairs, key=lambda pair: (-pair[2], pair))[:MOST_PAIRS]
