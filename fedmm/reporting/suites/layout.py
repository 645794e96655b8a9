"""A suite's `report` section."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmm import registry
from fedmm.evaluation import metrics
from fedmm.evaluation.scenarios import CASES
from fedmm.options import Section
from fedmm.utils.errors import UserError, suggestion

SCENARIOS = [registry.find("scenario", name) for name in registry.PARTS["scenario"]]
SYMBOLS = {each.headline: each.headline_symbol for each in SCENARIOS if each.headline_symbol}
METRICS = [*SYMBOLS, *(prefix + name for prefix in CASES for name in metrics.METRICS)]


class ReportLayout(Section):
    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    rows: str | None = Field(None, description="The axis of the rows; if unset, `method` or else the first.")
    reference: str | None = Field(None, description="The row to compare with; promptfl, or else the first.")
    round: Literal["last", "validation_selected", "best_on_test"] = "last"
    metric: str | None = Field(None, description="If unset, the scenario's headline.")
    split: Literal["test", "validation"] = Field("test", description="The rows whose scores are shown.")
    tune: tuple[str, ...] = Field((), description="Axes whose values are chosen on validation rows.")

    @field_validator("tune", mode="before")
    @classmethod
    def _takes_one_name(cls, axes: Any) -> Any:
        return [axis.strip() for axis in axes.split(",")] if isinstance(axes, str) else axes or ()

    @model_validator(mode="after")
    def _test_rows_choose_no_validation_score(self) -> Self:
        if self.split == "validation" and self.round == "best_on_test":
            raise ValueError("validation scores have no round=best_on_test. Set round=last.")
        return self

    def check_metric(self, further: Iterable[str]) -> None:
        """`further` are the scores that the runs have, or will have, from the library's metrics."""
        known = {*METRICS, *further}
        if self.metric and self.metric not in known:
            raise UserError(
                f"report.metric: unknown metric '{self.metric}'. {suggestion(self.metric, known)}"
            )

    def check_tuned(self, axes: Sequence[str]) -> None:
        if "seed" in self.tune:
            raise UserError("The seed cannot be tuned: a table is the mean over seeds. Take it out of tune.")
        for axis in self.tune:
            if axis not in axes:
                raise UserError(
                    f"tune names '{axis}', which is no axis of the grid. {suggestion(axis, axes)}"
                )

    @property
    def hides_test(self) -> bool:
        return bool(self.tune) or self.split == "validation"

    def row_axis(self, axes: Sequence[str]) -> str:
        if self.rows and self.rows not in axes:
            raise UserError(f"report.rows is '{self.rows}', which is no axis. {suggestion(self.rows, axes)}")
        return self.rows or next(
            key for key in ("method", "method.name", *axes, "method") if key in axes or not axes
        )
