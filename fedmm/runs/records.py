"""Reading a run's files, each checked against the others."""

import hashlib
import zlib
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError
from safetensors import SafetensorError

from fedmm.method import Tensors
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.storage import from_json, read_tensors

Record = dict[str, Any]
# Every release has written these.
RESULT_KEYS = (
    *("method", "method_options", "metrics.accuracy", "metrics.rows", "validation_selected", "best_on_test"),
    *("rounds", "seconds", "communicated_values", "diverged_updates", "trained_values", "synthetic_data"),
    *("rows.train", "rows.test", "classes", "models", "fingerprints.split"),
    *("config.seed", "config.data.name", "config.method.name", "config.scenario.name", "config.cache_dir"),
)
ROUND_KEYS = ("round", "clients", "diverged", "loss", "losses", "seconds", "communicated_values", "metrics")


class _Model(BaseModel):
    name: str
    revision: str


class _Scale(BaseModel):
    scale: PositiveFloat


class _Shape(BaseModel):
    classes: list[str]
    rounds: PositiveInt
    metrics: dict[str, float | None]
    models: dict[str, _Model]
    calibration: dict[str, _Scale] | None = None
    checksums: dict[str, int | str] = {}


def read_results(folder: Path) -> Record:
    content = (path := folder / "results.json").read_bytes()
    try:
        results = from_json(content, path, *RESULT_KEYS)
    except Damaged:
        if "evaluation" in from_json(content, path):
            raise Damaged(f"{folder} holds the scores from fedmm evaluate, and no run.") from None
        raise
    try:
        _Shape.model_validate(results)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Damaged(f"{path} is damaged at {place}.") from error
    return results


def contradicts(results: Record, rounds: list[Record]) -> bool:
    return bool(rounds) and rounds[-1]["metrics"] != results["metrics"]


def read_rounds(folder: Path, count: int, checksum: int | None) -> tuple[list[Record], bytes]:
    """The first rounds, and their lines. The first release stored no checksum of them."""
    path = folder / "rounds.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)[:count] if path.exists() else []
    content = b"".join(lines).replace(b"\r\n", b"\n")
    if len(lines) < count or checksum not in (None, zlib.crc32(content)):
        raise Damaged(f"{path} is damaged, or another run's.")
    return [from_json(line, path, *ROUND_KEYS) for line in lines], content


def rounds_of(folder: Path, results: Record) -> list[Record]:
    return read_rounds(folder, results["rounds"], results.get("checksums", {}).get("rounds"))[0]


def digest_tensors(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def read_model(folder: Path, results: Record) -> Tensors:
    path = folder / "model.safetensors"
    try:
        tensors, about = read_tensors(path)
    except SafetensorError as error:
        raise Damaged(f"{path} is damaged ({error}). Copy it again.") from error
    is_alike = all(about.get(key) == results[key] for key in ("method", "classes"))
    if not is_alike or about.get("digest") != results.get("checksums", {}).get("model"):
        raise UserError(f"{path} is not the model of the results.json beside it. Copy the whole run again.")
    if "digest" in about and about["digest"] != digest_tensors(tensors):
        raise Damaged(f"{path} is damaged: its tensors are not those that were trained. Copy it again.")
    return tensors
