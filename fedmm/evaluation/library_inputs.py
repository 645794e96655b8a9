"""Rows' labels and answers, in the form that a metric of the `evaluate` library declares in its features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fedmm.evaluation.statistics import RowAnswers


class Column(NamedTuple):
    source: Literal["labels", "said", "chances"]  # a field of RowAnswers
    form: Literal["number", "name", "list"]


@dataclass(frozen=True)
class Labelling:
    """The classes, and how many of them a row has."""

    class_names: Sequence[str]
    is_multi_label: bool

    @property
    def is_binary(self) -> bool:
        return len(self.class_names) == 2 and not self.is_multi_label

    def __str__(self) -> str:
        labels = "several labels" if self.is_multi_label else "one label"
        return f"{len(self.class_names):,} classes and {labels} a row"

    def columns_for(self, features: Any) -> dict[str, Column] | None:
        """For the first of a metric's sets of features that these rows can fill, if there is one."""
        options: list[Mapping[str, Any]] = features if isinstance(features, list) else [features]
        for option in options:
            columns = {name: self._column(name, feature) for name, feature in option.items()}
            filled = {name: column for name, column in columns.items() if column}
            if filled and len(filled) == len(columns):
                return filled
        return None

    def _column(self, name: str, feature: Any) -> Column | None:
        is_list = hasattr(feature, "feature")
        dtype = str(getattr(feature.feature if is_list else feature, "dtype", ""))
        is_float, is_text = dtype.startswith("float"), dtype.endswith("string")
        if not (is_float or is_text or dtype.startswith(("int", "uint", "bool"))):
            return None
        if is_float and name in ("predictions", "prediction_scores"):
            if is_list:
                return Column("chances", "list")
            return Column("chances", "number") if self.is_binary else None
        if name not in ("predictions", "references"):
            return None
        source: Literal["labels", "said"] = "labels" if name == "references" else "said"
        if is_list:
            return None if is_text else Column(source, "list")
        if self.is_multi_label or (dtype == "bool" and not self.is_binary):
            return None
        return Column(source, "name" if is_text else "number")

    def values(self, column: Column, rows: RowAnswers) -> list[Any]:
        own: list[Any] = getattr(rows, column.source)
        if column.source == "chances":
            return own if column.form == "list" else [each[1] for each in own]
        if column.form == "name":
            return [self.class_names[label] for label in own]
        if column.form == "list" and not self.is_multi_label:
            return self._flags(np.array(own)).astype(int).tolist()
        return own

    def _flags(self, labels: Any) -> Any:
        return labels[:, None] == np.arange(len(self.class_names))

    def made_up_rows(self, with_chances: bool, with_mistakes: bool = True) -> RowAnswers:
        """To try a metric on. Every class has three rows, of which one may be answered wrongly."""
        classes = len(self.class_names)
        labels = np.tile(np.arange(classes), 3)
        said = np.concatenate([labels[:-classes], np.roll(np.arange(classes), int(with_mistakes))])
        chances = (0.6 * self._flags(said) + 0.4 / classes).tolist() if with_chances else []
        if self.is_multi_label:
            labels, said = self._flags(labels).astype(int), self._flags(said).astype(int)
        return RowAnswers(labels.tolist(), said.tolist(), chances, [1.0] * len(labels))
