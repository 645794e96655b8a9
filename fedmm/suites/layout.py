"""A suite's `report` section."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, field_validator

from fedmm import registry
from fedmm.config.options import Section
from fedmm.evaluation import metrics
from fedmm.reporting.wording import CASES
from fedmm.utils.errors import UserError, suggestion

SCENARIOS = [registry.find("scenario", name) for name in registry.PARTS["scenario"]]
SYMBOLS = {each.headline: each.headline_symbol for each in SCENARIOS if each.headline_symbol}
METRICS = [*SYMBOLS, *(prefix + name for prefix in CASES for name in metrics.METRICS)]


class Layout(Section):
    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    rows: str | None = Field(None, description="The axis of the rows; if unset, `method` or else the first.")
    reference: str | None = Field(None, description="The row to compare with; promptfl, or else the first.")
    round: Literal["last", "validation_selected", "best_on_test"] = "last"
    metric: str | None = Field(None, description="If unset, the scenario's headline.")

    @field_validator("metric")
    @classmethod
    def _is_a_score(cls, metric: str | None) -> str | None:
        if metric and metric not in METRICS:
            raise ValueError(f"unknown metric '{metric}'. {suggestion(metric, METRICS)}")
        return metric

    def row_axis(self, axes: Sequence[str]) -> str:
        if self.rows and self.rows not in axes:
            raise UserError(f"report.rows is '{self.rows}', which is no axis. {suggestion(self.rows, axes)}")
        return self.rows or next(
            key for key in ("method", "method.name", *axes, "method") if key in axes or not axes
        )
