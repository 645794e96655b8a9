"""Signs that a finished model is of no use, and what to try."""

from collections.abc import Mapping
from math import sqrt
from typing import Any

from fedmm import registry
from fedmm.config.schema import Config
from fedmm.data.rows import MODALITIES, OTHER

MOST_UNPREDICTED = 1 / 3


def diagnose(config: Config, record: Mapping[str, Any], gaps: Mapping[str, int]) -> list[str]:
    """From the last round's record, and the training rows' gaps."""
    metrics, answers, warnings = record["metrics"], record.get("answers"), []
    if not answers:  # an earlier release scored that round
        return []
    method = registry.find("method", config.method.name)
    if not record["clients"]:
        remedy = "Check that the class names say what the rows show."
    elif method.takes_steps:
        remedy = "Try more federation.rounds or another optim.lr, and compare with method=gaussian."
    else:
        remedy = "Check the labels, add rows, or try other encoders."

    def is_guessing(prefix: str) -> bool:
        """Not a standard error above always giving the commonest class."""
        commonest, rows = answers[f"{prefix}commonest"], metrics[f"{prefix}rows"]
        return commonest < 1 and metrics[f"{prefix}accuracy"] <= commonest + sqrt(
            commonest * (1 - commonest) / rows
        )

    def scores(prefix: str) -> str:
        accuracy, commonest = metrics[f"{prefix}accuracy"], answers[f"{prefix}commonest"]
        return f"{accuracy:.1%}, and always giving the commonest class would score {commonest:.1%}"

    if answers["never_predicted"] > MOST_UNPREDICTED * answers["classes"]:
        never = f"{answers['never_predicted']} of the {answers['classes']} classes with several test rows"
        warnings.append(f"The model never predicts {never}. {remedy}")
    if is_guessing(""):
        return [*warnings, f"The model is no better than a guess: it scores {scores('')}. {remedy}"]
    for modality in MODALITIES:
        prefix = f"{modality}_only_"
        if (
            f"{prefix}commonest" in answers
            and f"{OTHER[modality]}_only_commonest" in answers
            and is_guessing(prefix)
        ):
            advice = f"Try another encoders.{modality}; the {modality}s may say little about the class."
            if gaps[f"no_{modality}"] == sum(gaps.values()):
                advice = "No training row has one."
            elif method.takes_steps:
                advice = f"Try {'' if config.missing.dropout else 'missing.dropout=0.5 or '}method=gaussian."
            warnings.append(
                f"With the {modality} alone, the model is at chance: it scores {scores(prefix)}. {advice}"
            )
    return warnings
