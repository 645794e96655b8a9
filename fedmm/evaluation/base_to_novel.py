"""Train on half of the classes, and score each half among its own names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from statistics import harmonic_mean
from typing import Any, Literal

from pydantic import Field

from fedmm.data.rows import Modality
from fedmm.data.splits import Splits
from fedmm.evaluation.intervals import Estimate
from fedmm.evaluation.scenarios import Global, Query
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import rng_for


def base_count(classes: int) -> int:
    return ceil(classes / 2)


class BaseToNovel(Global):
    class Options(Global.Options):
        class_split: Literal["random", "sorted"] = Field("random", description="`random` goes by the seed.")

    options: Options
    headline, headline_parts = "harmonic_mean", ("base_accuracy", "novel_accuracy")
    headline_title, headline_symbol = "Harmonic mean of base and novel", "H"

    def taught(self, classes: int) -> range:
        return range(base_count(classes))

    def arrange(self, splits: Splits, seed: int) -> Splits:
        """Number the base classes first. Novel ones keep only their test rows, so they select nothing."""
        names = splits.class_names
        if splits.is_multi_label:
            raise UserError("base_to_novel needs one label a row. Choose another scenario.")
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

    def candidates(self, label: int, classes: int) -> range:
        base = self.taught(classes)
        return base if label in base else range(len(base), classes)

    @classmethod
    def chance(cls, metric: str, classes: int) -> float | None:
        base = base_count(classes)
        chances = (1 / base, 1 / (classes - base), 2 / classes)
        return dict(zip((*cls.headline_parts, cls.headline), chances, strict=True)).get(metric)

    def cases(
        self, test: Sequence[Query], modalities: Sequence[Modality], classes: int
    ) -> dict[str, Sequence[Query]]:
        base = self.taught(classes)
        return super().cases(test, modalities, classes) | {
            "base_": [each for each in test if each.row.label in base],
            "novel_": [each for each in test if each.row.label not in base],
        }

    def with_headline(self, metrics: dict[str, Any]) -> dict[str, Any]:
        return metrics | {
            self.headline: float(harmonic_mean([metrics[half] for half in self.headline_parts]))
        }

    def headline_estimate(self, cases: Mapping[str, Estimate]) -> Estimate:
        halves = cases["base_"], cases["novel_"]
        mean = float(harmonic_mean([half.score for half in halves]))
        slopes = [(mean and (mean / half.score) ** 2 / 2, half) for half in halves]
        return Estimate.combined(mean, cases[""].rows, slopes)
