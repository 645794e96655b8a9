"""Reading a run's files, each checked against the others."""

import hashlib
import zlib
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError

from fedmm.federation.rounds import RoundRecord
from fedmm.method import Tensors
from fedmm.runs.migrations import migrate_results, migrate_round
from fedmm.runs.results import Results
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.storage import from_json, read_tensors, to_json

RESULT_KEYS = (
    *("metrics.accuracy", "metrics.rows", "fingerprints.split"),
    *("config.seed", "config.data.name", "config.method.name", "config.scenario.name", "config.cache_dir"),
)
ROUND_KEYS = ("round", "clients", "diverged", "loss", "losses", "seconds", "communicated_values", "metrics")


def read_results(folder: Path) -> Results:
    path = folder / "results.json"
    content = path.read_bytes()
    if "evaluation" in from_json(content, path):
        raise Damaged(f"{folder} holds the scores from fedmm evaluate, and no run.")
    try:
        return Results.model_validate(from_json(content, path, *RESULT_KEYS, migrate=migrate_results))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Damaged(f"{path} is damaged at {place}.") from error


def contradicts(results: Results, rounds: list[RoundRecord]) -> bool:
    return bool(rounds) and rounds[-1]["metrics"] != results.metrics


def read_rounds(folder: Path, count: int, checksum: int | None) -> list[RoundRecord]:
    """The first rounds. Any checksum is of their lines as they are stored, or as we would store them."""
    path = folder / "rounds.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)[:count] if path.exists() else []
    damaged = Damaged(f"{path} is damaged, or another run's.")
    if len(lines) < count:
        raise damaged
    records = [from_json(line, path, *ROUND_KEYS, migrate=migrate_round) for line in lines]
    as_stored = zlib.crc32(b"".join(lines).replace(b"\r\n", b"\n"))
    if checksum not in (None, as_stored) and checksum != zlib.crc32(as_lines(records).encode()):
        raise damaged
    return records


def as_lines(records: list[RoundRecord]) -> str:
    return "".join(map(to_json, records))


def rounds_of(folder: Path, results: Results) -> list[RoundRecord]:
    return read_rounds(folder, results.rounds, results.checksums.rounds if results.checksums else None)


def digest_tensors(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def read_model(folder: Path, results: Results) -> Tensors:
    path = folder / "model.safetensors"
    try:
        tensors, about = read_tensors(path)
    except SafetensorError as error:
        raise Damaged(f"{path} is damaged ({error}). Copy it again.") from error
    expected = results.method, results.classes, results.checksums and results.checksums.model
    if (about.get("method"), about.get("classes"), about.get("digest")) != expected:
        raise UserError(f"{path} is not the model of the results.json beside it. Copy the whole run again.")
    if "digest" in about and about["digest"] != digest_tensors(tensors):
        raise Damaged(f"{path} is damaged: its tensors are not those that were trained. Copy it again.")
    return tensors
