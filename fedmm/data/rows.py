"""A row as the engine sees it."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, cast

from PIL import Image

from fedmm.data.images.decoding import decode
from fedmm.data.images.digests import STRETCHED, content_digest, file_digest
from fedmm.data.images.flaws import BadPicture
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest, digest_bytes

Modality = str  # an input's name
InputKind = Literal["image", "text", "field"]
Inputs = Mapping[Modality, InputKind]
# The usual inputs are named after their kinds. A row with any others is called a record.
USUAL_INPUTS: Inputs = {"image": "image", "text": "text"}
MODALITIES: tuple[Modality, ...] = tuple(USUAL_INPUTS)
OTHER: dict[Modality, Modality] = {"image": "text", "text": "image"}
NO_LABEL = -1


class Picture:
    """An image file's content, read and decoded only when asked for."""

    _digest: str | None = None
    stretches = True  # whether an image of more than eight bits is shown over the range that it uses

    def __init__(self, name: str, read: Callable[[], bytes], is_file: bool = False) -> None:
        """`is_file` says that `name` is the path that `read` reads."""
        self.name, self._read, self.is_file = name, read, is_file

    @classmethod
    def from_file(cls, path: Path) -> "Picture":
        """The image in the file at `path`."""
        return cls(str(path), path.read_bytes, is_file=True)

    @classmethod
    def from_image(cls, name: str, image: Image.Image) -> "Picture":
        """A PIL `image`, kept as a PNG. Messages call it by `name`."""
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        return cls(name, buffer.getvalue)

    def read(self) -> bytes:
        """Always the bytes of its digest, by which features and fills are stored."""
        content = self._read()
        now = content_digest(content)
        self._digest = self._digest or now
        if self._digest != now:
            raise UserError(f"{self.name} has changed since it was first read. Run the command again.")
        return content

    @property
    def each(self) -> tuple["Picture", ...]:
        """The images that it stands for."""
        return (self,)

    @property
    def digest(self) -> str:
        """A key for its content."""
        if self._digest is None:
            self._digest = self._find_digest()
        return self._digest if self.stretches else self._digest.removesuffix(STRETCHED)

    def stretched(self, stretches: bool) -> "Picture":
        """The same file, to be decoded with or without stretching."""
        if stretches == self.stretches:
            return self
        other = copy(self)
        other.stretches = stretches
        return other

    def _find_digest(self) -> str:
        return file_digest(self.name, self._read) if self.is_file else content_digest(self._read())

    def decode(self) -> Image.Image:
        """As a viewer would show it, in RGB."""
        try:
            return decode(self.read(), stretches=self.stretches)
        except BadPicture as flaw:
            raise UserError(f"{self.name} {flaw}. Replace the file.") from flaw


class DecodedPicture(Picture):
    """One that a caller holds in memory. Encoding it as a file would take longer than a model's pass."""

    def __init__(self, name: str, image: Image.Image) -> None:
        self.name, self.image = name, image

    def read(self) -> bytes:
        return Picture.from_image(self.name, self.image).read()

    def _find_digest(self) -> str:
        return digest(self.image.size, digest_bytes(self.image.tobytes()))

    def decode(self) -> Image.Image:
        return self.image


class Pictures(Picture):
    """Several in one cell. Where only one can be shown, it is the first."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self.name, self._pictures = pictures[0].name, tuple(pictures)

    @property
    def each(self) -> tuple[Picture, ...]:
        return self._pictures

    def read(self) -> bytes:
        return self._pictures[0].read()

    def decode(self) -> Image.Image:
        return self._pictures[0].decode()

    def stretched(self, stretches: bool) -> Picture:
        return Pictures([picture.stretched(stretches) for picture in self._pictures])

    def _find_digest(self) -> str:
        return digest([picture.digest for picture in self._pictures])


def together(pictures: Sequence[Picture]) -> Picture | None:
    """As the value of one cell."""
    return Pictures(pictures) if len(pictures) > 1 else next(iter(pictures), None)


def are_usual(inputs: Iterable[Modality]) -> bool:
    return all(name in USUAL_INPUTS for name in inputs)


Value = Picture | tuple[str, ...] | str  # of one input: its images, its texts, or a field's cell


@dataclass(frozen=True, slots=True)
class Row:
    """One example. Its inputs go by name, and one that is absent from `values` is missing.

    In a dataset that has no texts at all, nothing is missing: each row's `text` is an empty tuple.
    """

    id: str
    label: int
    values: Mapping[str, Value] = field(default_factory=dict)
    imputed: frozenset[str] = frozenset()  # the inputs whose values a generator made
    domain: str | None = None
    site: str | None = None  # where a table says that the row belongs
    group: str | None = None  # whose rows our splits keep together
    labels: tuple[int, ...] | None = None  # in a multi-label task; `label` is then the rarest of them
    inputs: Inputs = field(default_factory=lambda: USUAL_INPUTS)  # those of its dataset
    unit: str | None = None  # the same for training rows of one group, or that share a picture or a text
    original: str | None = None  # the same for training rows that are copies in all their inputs

    @classmethod
    def of(
        cls,
        id_: str,
        image: Picture | None,
        texts: Iterable[str],
        has_text: bool = True,
        label: int = NO_LABEL,
        **places: Any,
    ) -> "Row":
        """A row with the two usual inputs. `has_text` says whether its dataset has texts."""
        values: dict[str, Value] = {"image": image} if image else {}
        texts = tuple(texts)
        if texts or not has_text:
            values["text"] = texts
        return cls(id_, label, values, **places)

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def image(self) -> Picture | None:
        return cast(Picture | None, self.values.get("image"))

    @property
    def picture(self) -> Picture:
        """The image of a row that is known to have one."""
        assert self.image is not None, f"{self.id} has no image"
        return self.image

    @property
    def texts(self) -> tuple[str, ...]:
        return cast(tuple[str, ...], self.values.get("text", ()))

    @property
    def pictures(self) -> list[Picture]:
        """All its images, of any input."""
        return [each for value in self.values.values() if isinstance(value, Picture) for each in value.each]

    @property
    def all_texts(self) -> tuple[str, ...]:
        return tuple(text for value in self.values.values() if isinstance(value, tuple) for text in value)

    @property
    def is_record(self) -> bool:
        return self.inputs is not USUAL_INPUTS and not are_usual(self.inputs)

    @property
    def is_empty(self) -> bool:
        return not any(self.values.values())

    @property
    def all_labels(self) -> tuple[int, ...]:
        return (self.label,) if self.labels is None else self.labels

    def is_available(self, name: str) -> bool:
        """Whether a model can read this input, be it the row's own or imputed."""
        return name in self.values

    def is_observed(self, name: str) -> bool:
        """Whether the row came with this input."""
        return name in self.values and name not in self.imputed

    def missing(self, inputs: Iterable[str] | None = None) -> list[str]:
        """Those of `inputs` that have no value, and so are masked."""
        return [name for name in (self.inputs if inputs is None else inputs) if name not in self.values]

    def gaps(self, inputs: Iterable[str] | None = None) -> list[str]:
        """Those of `inputs` that the row came without, whether or not they have since been imputed."""
        return [name for name in (self.inputs if inputs is None else inputs) if not self.is_observed(name)]

    def without(self, name: str) -> "Row":
        kept = {other: value for other, value in self.values.items() if other != name}
        return replace(self, values=kept, imputed=self.imputed - {name})

    def with_only(self, name: str) -> "Row":
        return replace(self, values={name: self.values[name]}, imputed=self.imputed & {name})

    def with_value(self, name: str, value: Value, imputed: bool = False) -> "Row":
        made = self.imputed | {name} if imputed else self.imputed - {name}
        return replace(self, values={**self.values, name: value}, imputed=made)

    def read_by(self, rules: int) -> "Row":
        """With its images as those `data.rules` decode them. The first stretch none."""
        if rules > 1:
            return self
        images = {name: own.stretched(False) for name, own in self.values.items() if isinstance(own, Picture)}
        return replace(self, values={**self.values, **images})

    def unlabelled(self) -> "Row":
        return replace(self, label=NO_LABEL, labels=None)

    def fingerprint_with(self, has_stand_in: bool) -> str:
        """Of its name, label and content. Runs and imputed values are stored by it, so it must not change."""
        parts = [self.id, self.label, self.image and self.image.digest, self.texts, has_stand_in]
        parts += filter(None, (self.domain, self.site, self.labels))
        for name in sorted(self.values.keys() - set(MODALITIES)):
            value = self.values[name]
            parts.append((name, value.digest if isinstance(value, Picture) else value))
        return digest(*parts)

    @property
    def fingerprint(self) -> str:
        return self.fingerprint_with(has_stand_in=False)


def pictures_of(rows: Iterable[Row]) -> list[Picture]:
    return [picture for row in rows for picture in row.pictures]
