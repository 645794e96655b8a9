"""A row as the engine sees it."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from fedmm.data.images.decoding import BadPicture, decode
from fedmm.data.images.digests import file_digest
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest, digest_bytes

Modality = Literal["image", "text"]
MODALITIES: tuple[Modality, ...] = ("image", "text")
OTHER: dict[Modality, Modality] = {"image": "text", "text": "image"}
NO_LABEL = -1


class Picture:
    """An image file's content, read and decoded only when asked for."""

    def __init__(self, name: str, read: Callable[[], bytes], is_file: bool = False) -> None:
        """`is_file` says that `name` is the path that `read` reads."""
        self.name, self._read, self.is_file = name, read, is_file

    @classmethod
    def from_file(cls, path: Path) -> "Picture":
        return cls(str(path), path.read_bytes, is_file=True)

    @classmethod
    def from_image(cls, name: str, image: Image.Image) -> "Picture":
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        return cls(name, buffer.getvalue)

    def read(self) -> bytes:
        """Always the bytes of its digest, by which features and fills are stored."""
        content = self._read()
        if vars(self).setdefault("digest", now := digest_bytes(content)) != now:
            raise UserError(f"{self.name} has changed since it was first read. Run the command again.")
        return content

    @cached_property
    def digest(self) -> str:
        return file_digest(self.name, self._read) if self.is_file else digest_bytes(self._read())

    def decode(self) -> Image.Image:
        try:
            return decode(self.read())
        except BadPicture as flaw:
            raise UserError(f"{self.name} {flaw}. Replace the file.") from flaw


class DecodedPicture(Picture):
    """One that a caller holds in memory. Encoding it as a file would take longer than a model's pass."""

    def __init__(self, name: str, image: Image.Image) -> None:
        self.name, self.image = name, image

    def read(self) -> bytes:
        return Picture.from_image(self.name, self.image).read()

    @cached_property
    def digest(self) -> str:
        return digest(self.image.size, digest_bytes(self.image.tobytes()))

    def decode(self) -> Image.Image:
        return self.image


@dataclass(frozen=True, slots=True)
class Row:
    """`gap` names the modality that is not the row's own: absent at first, then filled or masked."""

    id: str
    label: int
    image: Picture | None
    texts: tuple[str, ...]
    gap: Modality | None = None
    masked: bool = False
    domain: str | None = None
    site: str | None = None  # where a table says that the row belongs
    group: str | None = None  # whose rows our splits keep together
    labels: tuple[int, ...] | None = None  # in a multi-label task; `label` is then the rarest of them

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
        """Every row starts here, where its gap is worked out. A dataset without texts misses none."""
        texts = tuple(texts)
        gap: Modality | None = "image" if not image else "text" if has_text and not texts else None
        return cls(id_, label, image, texts, gap, **places)

    @property
    def is_empty(self) -> bool:
        return not self.image and not self.texts

    @property
    def all_labels(self) -> tuple[int, ...]:
        return (self.label,) if self.labels is None else self.labels

    def owns(self, modality: Modality) -> bool:
        return self.gap != modality

    def shows(self, modality: Modality) -> bool:
        """Whether a model should look at this modality: it is real or filled, not a placeholder."""
        return self.owns(modality) or not self.masked

    def without(self, modality: Modality) -> "Row":
        if modality == "image":
            return replace(self, image=None, gap="image", masked=False)
        return replace(self, texts=(), gap="text", masked=False)

    def unlabelled(self) -> "Row":
        return replace(self, label=NO_LABEL, labels=None)

    @property
    def picture(self) -> Picture:
        """The image of a row that is known to have one."""
        assert self.image is not None, f"{self.id} has no image"
        return self.image

    @property
    def fingerprint(self) -> str:
        parts = (self.id, self.label, self.image and self.image.digest, self.texts, self.masked)
        return digest(*parts, *filter(None, (self.domain, self.site, self.labels)))
