"""Writes that a kill cannot leave half done, and the version that every stored file carries."""

import json
import uuid
import zlib
from collections.abc import Iterator, Mapping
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

FORMAT = 1


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield a draft path, which takes `path`'s place once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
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


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def to_json(record: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format": FORMAT, **record}, indent=indent, allow_nan=False) + "\n"


def from_json(text: str | bytes, origin: Path | str, *keys: str) -> dict[str, Any]:
    """It must have these `keys`, in which a dot leads into a section."""
    try:
        record = json.loads(text)
        is_ours = record["format"] == FORMAT
        for key in keys if is_ours else ():
            reduce(getitem, key.split("."), record)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Damaged(f"{origin} is damaged, or not fedmm's ({cause}).") from error
    if (version := record.pop("format", None)) != FORMAT:
        raise UserError(
            f"{origin} has format {version}, and this fedmm reads format {FORMAT}. "
            "Upgrade fedmm if a newer one wrote it, or use another folder."
        )
    return record


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    write_text(path, to_json(record, indent=2))


def write_secret(path: Path, record: Mapping[str, Any]) -> None:
    """Only its owner can read it."""
    with replacing(path, 0o600) as draft:
        draft.write_text(to_json(record, indent=2), encoding="utf-8")


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    return from_json(path.read_bytes(), path, *keys)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    stored = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as draft:
        try:
            save_file(stored, draft, metadata={"fedmm": to_json({**record, "crc32": _checksum(stored)})})
        except SafetensorError as error:  # its name for a full disk, too
            raise OSError(f"Cannot write {path}: {error}") from error


def read_tensors(path: Path, check: bool = True) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, mapped from the file rather than read, and the record stored beside them."""
    with safe_open(path, "pt") as file:
        try:
            record = from_json((file.metadata() or {}).get("fedmm", "{}"), path)
        except Damaged as error:
            raise SafetensorError("its record cannot be read") from error
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if check and "crc32" in record and record["crc32"] != _checksum(tensors):  # the first files had none
        raise SafetensorError("its content does not match its checksum")
    return tensors, record


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].detach().flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
