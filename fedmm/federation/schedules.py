"""The learning rate of each round, as a share of `optim.lr`. It is constant within a round."""

import math
from abc import ABC, abstractmethod
from typing import Self

from pydantic import Field, model_validator

from fedmm.options import Part, Share


class Schedule(Part, ABC):
    @abstractmethod
    def factor(self, number: int, rounds: int) -> float:
        """For round `number`, from 1."""


class Constant(Schedule):
    def factor(self, number: int, rounds: int) -> float:
        return 1.0


class Cosine(Schedule):
    def factor(self, number: int, rounds: int) -> float:
        return (1 + math.cos(math.pi * (number - 1) / rounds)) / 2


class WarmupCosine(Cosine):
    """The defaults are FedMVP's 10 and 30 rounds of 200."""

    class Options(Cosine.Options):
        warmup: Share = Field(0.05, description="Share of the rounds in which the rate rises.")
        hold: Share = Field(0.15, description="Share of the rounds at the peak.")

        @model_validator(mode="after")
        def _fits_in_the_run(self) -> Self:
            if self.warmup + self.hold > 1:
                raise ValueError("warmup and hold are shares of the rounds, and together exceed 1")
            return self

    options: Options

    def factor(self, number: int, rounds: int) -> float:
        warm = round(self.options.warmup * rounds)
        held = round((self.options.warmup + self.options.hold) * rounds)
        if number <= warm:
            return number / warm
        return 1.0 if number <= held else super().factor(number - held, rounds - held)


class WarmupLinear(Schedule):
    class Options(Schedule.Options):
        warmup: Share = Field(0.1, description="Share of the rounds in which the rate rises.")

    options: Options

    def factor(self, number: int, rounds: int) -> float:
        warm = round(self.options.warmup * rounds)
        return number / warm if number <= warm else (rounds - number + 1) / (rounds - warm)


class NearConstant(Cosine):
    """FLIP's released code takes one step of the recursive cosine rule from the full rate, every round."""

    def factor(self, number: int, rounds: int) -> float:
        return super().factor(number, rounds) / super().factor(max(number - 1, 1), rounds)
