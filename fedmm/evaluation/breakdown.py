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
    names, outcomes = distinct_names(class_names), outcomes_of(counts)
    labels, bins = range(len(names)), reliability_of(counts)

    def share(label: int, weight: float) -> float:
        return weight / outcomes[label][2] if weight else 0

    lines = details.swaps if counts.is_multi_label else counts.confusion
    pairs = sorted((-weight, label, said) for label in lines for said, weight in lines[label].items())
    has_matrix = not counts.is_multi_label and len(names) <= MOST_IN_MATRIX
    return {
        "by_class": {
            names[label]: {
                "precision": hits / said if said else 0,
                "recall": hits / held if held else None,
                "f1": 2 * hits / (said + held),
                "rows": details.rows_by_label.get(label, 0),
            }
            for label, (hits, said, held) in sorted(outcomes.items())
            if said or held
        },
        "confusion": [
            [share(label, lines.get(label, {}).get(said, 0)) for said in labels] for label in labels
        ]
        if has_matrix
        else None,
        "confused": [
            {"label": names[label], "prediction": names[said], "share": share(label, -weight)}
            for weight, label, said in pairs
            if label != said
        ][:MOST_PAIRS],
        "reliability": [
            {"confidence": confidence / weight, "accuracy": hits / weight, "share": weight / bins[:, 0].sum()}
            for weight, confidence, hits in bins.tolist()
            if weight
        ],
    }
