"""Accuracy and macro-F1, as an `evaluate` module that needs no network."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import datasets
import evaluate
import numpy as np
from numpy.typing import NDArray

METRICS = ("accuracy", "macro_f1")
Figures = dict[str, float | None]


class Classification(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Accuracy, and F1 averaged over the classes that occur or are predicted.",
            citation="",
            features=datasets.Features(
                predictions=datasets.Value("int64"), references=datasets.Value("int64")
            ),
        )

    def _build_data_dir(self) -> str:
        return ""  # all is kept in memory, so no folder is made under the user's home

    def _compute(
        self,
        predictions: Sequence[int],
        references: Sequence[int],
        weights: Sequence[float],
        sizes: Sequence[int],
    ) -> dict[str, list[Figures]]:
        columns = (
            np.split(np.asarray(each), np.cumsum(sizes)[:-1]) for each in (predictions, references, weights)
        )
        return {"groups": [_figures(*group) for group in zip(*columns, strict=True)]}


def _figures(predicted: NDArray[Any], true: NDArray[Any], weights: NDArray[Any]) -> Figures:
    if not len(true):
        return dict.fromkeys(METRICS)
    mentions = np.bincount(np.concatenate([predicted, true]), np.tile(weights, 2))  # 2 TP + FP + FN, by class
    hits = np.bincount(true, weights * (predicted == true), minlength=len(mentions))
    f1 = 2 * hits[mentions > 0] / mentions[mentions > 0]
    return {"accuracy": float(np.average(predicted == true, weights=weights)), "macro_f1": float(f1.mean())}


@cache
def _module() -> Classification:
    return Classification(keep_in_memory=True)


def measure(groups: Sequence[Sequence[tuple[int, int, float]]]) -> list[Figures]:
    """Figures for each group of (prediction, label, weight); null for an empty one.

    All go through one call, since a call takes as long as thousands of rows.
    """
    predictions, labels, weights = ([row[column] for group in groups for row in group] for column in range(3))
    sizes = [len(group) for group in groups]
    return _module().compute(predictions=predictions, references=labels, weights=weights, sizes=sizes)[
        "groups"
    ]
