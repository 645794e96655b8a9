"""Accuracy and macro-F1, as an `evaluate` module that needs no network."""

from collections.abc import Sequence
from functools import cache

import datasets
import evaluate
import numpy as np

METRICS = ("accuracy", "macro_f1")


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

    def _compute(self, predictions: Sequence[int], references: Sequence[int]) -> dict[str, float]:
        predicted, true = np.asarray(predictions), np.asarray(references)
        mentions = np.bincount(np.concatenate([predicted, true]))  # 2 TP + FP + FN, by class
        hits = np.bincount(true[predicted == true], minlength=len(mentions))
        f1 = 2 * hits[mentions > 0] / mentions[mentions > 0]
        return {"accuracy": float(hits.sum() / len(true)), "macro_f1": float(f1.mean())}


@cache
def _module() -> Classification:
    return Classification(keep_in_memory=True)


def measure(predictions: Sequence[int], labels: Sequence[int]) -> dict[str, float | None]:
    """Null where there is no row to measure."""
    return _module().compute(predictions=predictions, references=labels) if labels else dict.fromkeys(METRICS)
