"""What an estimate is made of."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Stage = Literal["Completion", "Encoding", "Training", "Scoring"]
STAGES: tuple[Stage, ...] = ("Completion", "Encoding", "Training", "Scoring")


class Memory(NamedTuple):
    """In bytes. What cannot be measured is 0."""

    host: int = 0
    gpu: int = 0

    def at_least(self, other: "Memory") -> "Memory":
        return Memory(max(self.host, other.host), max(self.gpu, other.gpu))

    def plus(self, other: "Memory") -> "Memory":
        return Memory(self.host + other.host, self.gpu + other.gpu)


@dataclass(frozen=True)
class Cost:
    """Of so many units of one kind of work. `disk` is the bytes that it leaves behind."""

    stage: Stage
    count: int
    unit: str
    seconds: float
    disk: int = 0
    memory: Memory = field(default_factory=Memory)


@dataclass
class Estimate:
    """Of one run or of several, which follow one another."""

    costs: list[Cost] = field(default_factory=list)
    checkpoint: int = 0  # bytes, which are taken only while a run lasts
    findings: list[str] = field(default_factory=list)
    is_complete: bool = True  # if not, the trial stopped, and a finding says why

    def of(self, stage: Stage) -> "Estimate":
        return Estimate([cost for cost in self.costs if cost.stage == stage])

    def add(self, other: "Estimate") -> None:
        self.costs += other.costs
        self.checkpoint = max(self.checkpoint, other.checkpoint)
        self.findings += other.findings
        self.is_complete &= other.is_complete

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs)

    @property
    def disk(self) -> int:
        return sum(cost.disk for cost in self.costs)

    @property
    def memory(self) -> Memory:
        peak = Memory()
        for cost in self.costs:
            peak = peak.at_least(cost.memory)
        return peak
