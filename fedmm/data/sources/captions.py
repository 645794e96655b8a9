"""The captions of Reed et al. (2016), which CUB-200 and Flowers-102 have in a file for each picture."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fedmm.utils.errors import UserError, first_few

CAPTIONS = "https://github.com/reedscot/cvpr2016"


class Entry(NamedTuple):
    picture: Path
    captions: Path
    label: int
    split: str | None


@contextmanager
def reading_index(folder: Path, title: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"The index files in {folder} are damaged or do not agree with each other "
            f"({type(error).__name__}: {error}). Download {title} again."
        ) from error


def captioned_columns(
    entries: Sequence[Entry], classes: int | None, folder: Path, title: str, reads_captions: bool = True
) -> dict[str, Any]:
    """For `join_columns`: the rows of the first `classes` classes, with texts if the folder has any."""
    has_text = reads_captions and (folder / "text_c10").is_dir()
    kept = [entry for entry in entries if classes is None or entry.label < classes]
    files = (
        path for entry in kept for path in ((entry.picture, entry.captions) if has_text else (entry.picture,))
    )
    if absent := [path.relative_to(folder) for path in files if not path.is_file()]:
        captions = f" and its captions ({CAPTIONS})" if has_text else ""
        raise UserError(
            f"{folder} lacks files that its index needs: {first_few(absent)}. "
            f"Unpack {title}{captions} in full."
        )
    return {
        "id": [entry.picture.stem for entry in kept],
        "image": [{"path": str(entry.picture)} for entry in kept],
        "label": [entry.label for entry in kept],
        "split": [entry.split for entry in kept],
        **({"texts": [_read_captions(entry.captions) for entry in kept]} if has_text else {}),
    }


def _read_captions(path: Path) -> list[str]:
    # Some published captions have U+FFFD where their spaces were; a tokenizer would glue the words together.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").replace("\ufffd", " ").splitlines()
    if captions := [" ".join(line.split()) for line in lines if line.strip()]:
        return captions
    raise UserError(f"{path} holds no caption. Download the captions again from {CAPTIONS}.")
