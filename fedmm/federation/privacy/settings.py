"""The `privacy` section."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from fedmm.options import Section


class Privacy(Section):
    epsilon: float | None = Field(None, ge=0.1, le=100, description="Of the whole run; if unset, no noise.")
    delta: float = Field(1e-5, ge=1e-10, le=0.1, description="Keep it well under one over the units.")
    unit: Literal["row", "client"] = Field("row", description="What is protected; `row` needs gaussian.")
    noise: Literal["clients", "server"] | None = Field(
        None, description="Who adds it. If unset: clients for rows, and the server for clients."
    )
    clip: float = Field(1.0, gt=0, description="For `client`: the longest that an update may be.")
    min_rows: PositiveInt | None = Field(
        None, description="A site stops if it would send the exact sum of a class with fewer rows."
    )

    @model_validator(mode="after")
    def _noise_needs_an_epsilon(self) -> Self:
        given = [
            key
            for key in ("delta", "unit", "noise", "clip")
            if getattr(self, key) != Privacy.model_fields[key].default
        ]
        if given and self.epsilon is None:
            raise ValueError(f"{given[0]} protects nothing without an epsilon. Set privacy.epsilon.")
        return self

    @property
    def is_on(self) -> bool:
        return self.epsilon is not None

    @property
    def is_by_row(self) -> bool:
        return self.is_on and self.unit == "row"

    @property
    def is_local(self) -> bool:
        """Whether each client adds its own noise, so that nobody else need be trusted."""
        return self.is_on and (self.noise == "clients" if self.noise else self.unit == "row")
