"""Writes that a kill cannot leave half done, and the version that every stored file carries."""

import json
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.permissions import ORDINARY, make_folder

FORMAT = 2
Migration = Callable[[dict[str, Any]], dict[str, Any]]  # from a record of format 1 to today's


@contextmanager
def replacing(path: Path, mode: int = ORDINARY) -> Iterator[Path]:
    """Yield a draft path, which takes `path`'s place once the block has succeeded."""
    make_folder(path.parent, mode)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        draft.touch(mode)
        mode = draft.stat().st_mode
        yield draft
        if draft.stat().st_mode != mode:  # safetensors makes its files private
            draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = ORDINARY) -> None:
    with replacing(path, mode) as draft:
        draft.write_text(text, encoding="utf-8")


def to_json(record: Mapping[str, Any], indent: int | None = None, version: int | None = None) -> str:
    return json.dumps({"format": version or FORMAT, **record}, indent=indent, allow_nan=False) + "\n"


def from_json(
    text: str | bytes, origin: Path | str, *keys: str, migrate: Migration | None = None
) -> dict[str, Any]:
    """A stored record, in today's format.

    Args:
        text: The JSON.
        origin: Where it comes from, for messages.
        keys: Those that it must have. A dot leads into a section.
        migrate: Applied to a record of format 1. Kinds of file that have not changed need none.
    """
    try:
        record = json.loads(text)
        version = record["format"]
        if version not in range(1, FORMAT + 1):
            raise UserError(
                f"{origin} has format {version}, and this fedmm reads formats up to {FORMAT}. "
                "Upgrade fedmm if a newer one wrote it, or use another folder."
            )
        del record["format"]
        for key in keys:
            reduce(getitem, key.split("."), record)
        return migrate(record) if migrate and version == 1 else record
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Damaged(f"{origin} is damaged, or not fedmm's ({cause}).") from error


def write_json(
    path: Path, record: Mapping[str, Any], mode: int = ORDINARY, version: int | None = None
) -> None:
    write_text(path, to_json(record, 2, version), mode)


def read_json(path: Path, *keys: str, migrate: Migration | None = None) -> dict[str, Any]:
    return from_json(path.read_bytes(), path, *keys, migrate=migrate)


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    record: Mapping[str, Any],
    mode: int = ORDINARY,
    version: int | None = None,
) -> None:
    stored = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"fedmm": to_json({**record, "crc32": _checksum(stored)}, version=version)}
    with replacing(path, mode) as draft:
        try:
            save_file(stored, draft, metadata=metadata)
        except SafetensorError as error:  # its name for a full disk, too
            raise OSError(f"Cannot write {path}: {error}") from error


def read_tensors(
    path: Path, check: bool = True, migrate: Migration | None = None
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, mapped from the file rather than read, and the record stored beside them."""
    with safe_open(path, "pt") as file:
        try:
            record = from_json((file.metadata() or {}).get("fedmm", "{}"), path, migrate=migrate)
        except Damaged as error:
            raise SafetensorError("its record cannot be read") from error
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if check and "crc32" in record and record["crc32"] != _checksum(tensors):  # it is optional in format 1
        raise SafetensorError("its content does not match its checksum")
    return tensors, record


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].detach().flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
