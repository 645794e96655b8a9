"""The `privacy` section."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from fedmm.options import Section

SITES_EPSILON = 8.0  # what real sites get from a plan that says nothing
Unit = Literal["row", "group", "client"]


class Privacy(Section):
    epsilon: float | None = Field(
        None, ge=0.1, le=100, description="Of the whole run. If unset: 8 at real sites, and else no noise."
    )
    delta: float = Field(1e-5, ge=1e-10, le=0.1, description="Keep it well under one over the units.")
    unit: Unit = Field(
        "row", description="What is protected; `group` if sites have groups. Those two need gaussian."
    )
    noise: Literal["clients", "server"] | None = Field(
        None, description="Who adds it. If unset: clients, but the server for `client` in a simulation."
    )
    clip: float = Field(1.0, gt=0, description="For `client`: the longest that an update may be.")
    exact: bool = Field(False, description="Let real sites send what has no guarantee.")
    edition: PositiveInt = Field(1, description="Under masks, raise it when the sites' rows have changed.")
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
        """Whether rows, singly or in groups, are what the method must bound."""
        return self.is_on and self.unit != "client"

    @property
    def is_local(self) -> bool:
        """Whether clients add the noise, so that the server need not be trusted."""
        return self.is_on and (self.noise == "clients" if self.noise else self.is_by_row)
