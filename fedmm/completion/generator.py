"""The contract that a generator fulfils."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fedmm import registry
from fedmm.data.rows import MODALITIES, Modality, Picture, Row
from fedmm.data.sources.base import Subject
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.pretrained import Pretrained
from fedmm.options import Part
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest

Recipe = Mapping[str, Any]
Status = Literal["generated", "reused", "placeholder", "dropped", "failed", "rejected"]


@dataclass(frozen=True)
class Gap:
    """All that a generator is told about a row. Only a training row comes with its label and with peers.

    Attributes:
        row: Its `id`, and its `picture` or its `texts`, whichever it has.
        label: The name of its class.
        peers: The same client's rows of that label, with their own gaps still open.
        labels: The name alone; or, with several labels a row, each of those that `label` joins.
    """

    row: Row
    label: str | None = None
    peers: Sequence[Row] = ()
    labels: Sequence[str] = ()

    @property
    def modality(self) -> str:
        """The one that is missing."""
        return self.row.missing()[0]

    @property
    def is_training(self) -> bool:
        return self.label is not None


@dataclass(frozen=True)
class Fill:
    """A value for a gap, or with `flaw` the reason why there is none.

    Attributes:
        picture: For a missing image.
        texts: For a missing text.
        source: What it was made from: a prompt, questions, or a donor row.
        cut: Whether the model could not read all of the prompt.
        flaw: Why it failed. Reports show this, unless it quotes the row.
    """

    picture: Picture | None = None
    texts: tuple[str, ...] = ()
    source: str = ""
    cut: bool = False
    flaw: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.texts, str) or not isinstance(self.picture, Picture | None):
            raise UserError("A Fill takes texts=(text,) or picture=Picture.from_image(name, image).")


@dataclass(frozen=True)
class Outcome:
    status: Status
    fill: Fill = Fill()


@dataclass(frozen=True)
class Job:
    """One fill to make.

    Attributes:
        gap: What it is for.
        recipe: What `plan` gave for that gap.
        seed: The row's own, and new for each attempt.
        attempt: Counted from 0.
    """

    gap: Gap
    recipe: Recipe
    seed: int
    attempt: int


@dataclass(frozen=True)
class GeneratorContext:
    """What a generator is given to work with."""

    modality: Modality
    subject: Subject | None
    encoders: Encoders
    class_names: Sequence[str] = ()

    @property
    def setting(self) -> str:
        return f"completion.{self.modality}"


class Generator(Part, ABC):
    """It says what determines a fill, and makes it. Storing, sharing out and retrying are done for it."""

    fills: ClassVar[tuple[Modality, ...]] = MODALITIES  # those that it can impute
    drops: ClassVar[bool] = False  # it leaves rows out, even for a gap that the method does not read
    reads_peers: ClassVar[bool] = True  # it may look at other rows than the gap's, which row privacy forbids
    rejects: ClassVar[bool] = False  # a flaw says that nothing was good enough, not that something went wrong
    batch_size = 1
    retries = 0  # further attempts after a flawed fill
    models: Sequence[Pretrained] = ()

    def __init__(self, options: Any, context: GeneratorContext) -> None:
        """`options` is the generator's section, and `context` has the modality to fill and the encoders."""
        super().__init__(options)
        self._modality = context.modality
        self.context = context

    def keep_out(self, pictures: Sequence[Picture]) -> None:
        """Called before `plan` with the dataset's own pictures, hidden and held-out ones too.

        They are only for a generator that takes pictures from elsewhere, so that it can pass over copies.
        """

    @abstractmethod
    def plan(self, gap: Gap) -> Recipe | Outcome:
        """JSON values for all that determines `gap`'s fill, which key it in the store; or its outcome."""

    def key(self, recipe: Recipe) -> str:
        """A plug-in's recipes may happen to equal another's, so its name and options are part of its keys."""
        if self.options.name in registry.PARTS["generator"]:
            return digest(recipe)
        return digest(recipe, self._modality, self.options.model_dump(mode="json"))

    def prepare(self, gaps: Sequence[Gap]) -> None:
        """Shared work for the `gaps` that the store lacks. Every process calls this, with the same gaps."""

    def generate(self, jobs: Sequence[Job]) -> list[Fill]:
        """A fill for each of `jobs`, which must not depend on the others. Load models here, not earlier."""
        raise NotImplementedError(f"{type(self).__name__} plans recipes, so it must define generate")

    def release(self) -> None:
        """Free the models."""
