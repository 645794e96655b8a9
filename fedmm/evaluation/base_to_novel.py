"""Train on half of the classes, and score each half among its own names."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from statistics import harmonic_mean
from typing import Any, Literal

from pydantic import Field

from fedmm.data.rows import Row
from fedmm.data.splits import Splits
from fedmm.evaluation.scenarios import Global, Stage
from fedmm.evaluation.scoring import Models, Question
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import rng_for
from fedmm.utils.processes import Processes


def base_count(classes: int) -> int:
    return ceil(classes / 2)


class BaseToNovel(Global):
    class Options(Global.Options):
        class_split: Literal["random", "sorted"] = Field("random", description="`random` goes by the seed.")

    options: Options
    headline = "harmonic_mean"

    def taught(self, classes: int) -> range:
        return range(base_count(classes))

    def arrange(self, splits: Splits, seed: int) -> Splits:
        """Number the base classes first. Novel ones keep only their test rows, so they select nothing."""
        names = splits.class_names
        if len(names) < 4:
            raise UserError(
                f"base_to_novel needs two classes in each half, and there are {len(names)} in all."
            )
        order = sorted(range(len(names)), key=names.__getitem__)
        if self.options.class_split == "random":
            order = rng_for(seed, "base classes").permutation(order).tolist()
        label_of, base = {old: new for new, old in enumerate(order)}, self.taught(len(names))
        train, validation, test = (
            [replace(row, label=label_of[row.label]) for row in rows]
            for rows in (splits.train, splits.validation, splits.test)
        )
        if len({row.label in base for row in test}) < 2:
            raise UserError("base_to_novel needs test rows in both halves. Choose another data.split.")
        return replace(
            splits,
            class_names=[names[old] for old in order],
            train=[row for row in train if row.label in base],
            validation=[row for row in validation if row.label in base],
            test=test,
        )

    def questions(self, stage: Stage, rows: Sequence[Row], models: Models) -> list[Question]:
        classes = len(stage.data.class_names)
        base = self.taught(classes)
        return [
            each._replace(among=base if each.row.label in base else range(len(base), classes))
            for each in super().questions(stage, rows, models)
        ]

    def cases(self, stage: Stage, test: list[Question]) -> dict[str, list[Question]]:
        base = self.taught(len(stage.data.class_names))
        return super().cases(stage, test) | {
            "base_": [each for each in test if each.among == base],
            "novel_": [each for each in test if each.among != base],
        }

    def score(self, stage: Stage, models: Models, processes: Processes) -> dict[str, Any]:
        scores = super().score(stage, models, processes)
        halves = [scores["metrics"][f"{half}_accuracy"] for half in ("base", "novel")]
        scores["metrics"]["harmonic_mean"] = float(harmonic_mean(halves))
        return scores
