"""What a score's name says of it. Reports go by names alone, so that they never load a metric."""

import re
from collections.abc import Mapping
from typing import Any

from fedmm.evaluation.metrics import METRICS

# The endings of scores that are better when lower: some common words, and the library's own such metrics.
LOWER_IS_BETTER = (
    *("error", "error_rate", "loss", "cost", "brier", "brier_score"),
    *("mse", "rmse", "mae", "mape", "smape", "mase", "wer", "cer", "cer_score", "charcut_mt"),
)


def sign_of(metric: str) -> int:
    """1 if a higher score is better, and -1 if a lower one is."""
    return -1 if _ends_in(metric, LOWER_IS_BETTER) else 1


def is_fraction(metric: str) -> bool:
    """Whether it lies between 0 and 1, as ours do. Any other must not be shown in percent."""
    return _ends_in(metric, (*METRICS, "harmonic_mean"))


def _ends_in(metric: str, words: tuple[str, ...]) -> bool:
    return bool(re.search(f"(^|_)({'|'.join(words)})$", metric.lower()))


def title_of(metric: str) -> str:
    return METRICS.get(metric, metric)


def usual_metric(is_multi_label: bool) -> str:
    return "macro_f1" if is_multi_label else "accuracy"


def built_in_for(metric: str, is_multi_label: bool) -> str:
    """The metric itself, or the usual one in place of a library's. Only ours have intervals and baselines."""
    return metric if metric in METRICS else usual_metric(is_multi_label)


def library_scores_in(metrics: Mapping[str, Any]) -> list[str]:
    """Their names, with no prefix. Every score is also given for the complete rows."""
    return [name for name in metrics if f"complete_{name}" in metrics and name not in (*METRICS, "rows")]
