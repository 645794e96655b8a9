"""Signs that a finished model is of no use, and what to try."""

from collections.abc import Mapping
from math import sqrt
from typing import Any

from fedmm import registry
from fedmm.config.schema import Config
from fedmm.data.rows import MODALITIES, OTHER, are_usual
from fedmm.evaluation.scenarios import inputs_scored_in

ALL_BUT_CERTAIN, ENOUGH_ROWS = 0.98, 5
MOST_UNPREDICTED = 1 / 3


def diagnose(
    config: Config, record: Mapping[str, Any], gaps: Mapping[str, int] | None, metric: str = "accuracy"
) -> list[str]:
    """From the last round's record, and the training rows' gaps if those are known."""
    metrics, answers, warnings = record["metrics"], record.get("answers"), []
    if not answers:  # no row was scored
        return []
    method = registry.find("method", config.method.name)
    if not record["clients"]:
        remedy = "Check that the class names say what the rows show."
    elif method.takes_steps:
        remedy = "Try more federation.rounds or another optim.lr, and compare with method=gaussian."
    else:
        remedy = "Check the labels, add rows, or try other encoders."

    def is_guessing(prefix: str) -> bool:
        """Not a standard error above the best constant answer."""
        constant, score = answers.get(f"{prefix}constant_{metric}", 1), metrics[prefix + metric]
        if constant == 1 or score is None:
            return False
        return score <= constant + sqrt(constant * (1 - constant) / metrics[f"{prefix}rows"])

    def scores(prefix: str) -> str:
        score, constant = metrics[prefix + metric], answers[f"{prefix}constant_{metric}"]
        unit = "" if metric == "accuracy" else f" in {metric}"
        return f"{score:.1%}{unit}, and the best constant answer would score {constant:.1%}"

    if answers["never_predicted"] > MOST_UNPREDICTED * answers["classes"]:
        never = f"{answers['never_predicted']} of the {answers['classes']} classes with several test rows"
        warnings.append(f"The model never predicts {never}. {remedy}")
    if is_guessing(""):
        return [*warnings, f"The model is no better than a guess: it scores {scores('')}. {remedy}"]
    inputs = inputs_scored_in(metrics)
    if not are_usual(inputs):
        telling = [name for name in inputs if _gives_the_label(metrics, answers, f"{name}_only_")]
        advice = "Check that it is known before the label is, or leave it out of data.columns."
        return warnings + [f"The input '{name}' alone gives the label. {advice}" for name in telling]
    for modality in MODALITIES:
        prefix = f"{modality}_only_"
        if (
            f"{prefix}classes" in answers
            and f"{OTHER[modality]}_only_classes" in answers
            and is_guessing(prefix)
        ):
            advice = f"Try another encoders.{modality}; the {modality}s may say little about the class."
            if gaps and gaps[f"no_{modality}"] == sum(gaps.values()):
                advice = "No training row has one."
            elif method.takes_steps:
                advice = f"Try {'' if config.missing.dropout else 'missing.dropout=0.5 or '}method=gaussian."
            warnings.append(
                f"With the {modality} alone, the model is at chance: it scores {scores(prefix)}. {advice}"
            )
    return warnings


def _gives_the_label(metrics: Mapping[str, Any], answers: Mapping[str, Any], prefix: str) -> bool:
    """The few rows that have an input may all be of one class, which is no sign of that."""
    wrong_by_constant = metrics[f"{prefix}rows"] * (1 - answers.get(f"{prefix}constant_accuracy", 1))
    return wrong_by_constant >= ENOUGH_ROWS and metrics[f"{prefix}balanced_accuracy"] >= ALL_BUT_CERTAIN
