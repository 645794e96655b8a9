"""Exported models beside their runs, in a new environment that has only the export's requirements.

python benchmarks/exports.py SAMPLES FOLDER [DATASET ...]

Each model is a table's default. It answers a few test rows under every pattern of missing inputs, with their
images also turned by EXIF, made grey and made transparent. Start-up is that of a new process, from its
launch to its first answer, with the files in the system's cache.
"""

import csv
import json
import os
import subprocess
import sys
import time
import venv
from pathlib import Path
from statistics import median
from typing import Any

import sample_tables
from PIL import ExifTags, Image

ROWS, STARTS = 3, 3
OPENINGS = {
    "export": "sys.path.insert(0, folder); from predictor import Predictor; model = Predictor(folder)",
    "fedmm": "import fedmm; model = fedmm.load(folder)",
}
ANSWERING = """
import json, resource, sys
folder, requests = sys.argv[1], json.loads(sys.argv[2])
{opening}
for request in requests:
    answer = model.predict(**request)
    chances = getattr(answer, "probabilities", answer)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([answer.labels, answer.unfamiliar, chances, peak]), flush=True)
"""


def variants_of(path: str, folder: Path) -> list[str]:
    image, exif, stem = Image.open(path).convert("RGB"), Image.Exif(), folder / Path(path).stem
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(f"{stem}-turned.jpg", exif=exif)
    image.convert("L").save(f"{stem}-grey.png")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(f"{stem}-clear.png")
    return [f"{stem}-turned.jpg", f"{stem}-grey.png", f"{stem}-clear.png"]


def requests_for(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8") as file:
        lines = [line for line in csv.DictReader(file) if line["split"] == "test" and line["text"]]
    requests = []
    for line in lines[:: len(lines) // ROWS][:ROWS]:
        image, text = line["image"], line["text"]
        requests += [{"image": image, "text": text}, {"image": image}, {"text": text}]
        requests += [{"image": each} for each in variants_of(image, table.parent)]
    return requests


def answers(python: Path, kind: str, folder: Path, requests: list[dict[str, str]]) -> tuple[float, list[Any]]:
    """With the seconds to the first."""
    command = [python, "-I", "-c", ANSWERING.format(opening=OPENINGS[kind]), folder, json.dumps(requests)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        first, took = process.stdout.readline(), time.perf_counter() - started
        return took, [json.loads(line) for line in (first, *process.stdout)]


def environment_for(model: Path) -> Path:
    python = model.with_name("environment") / "bin/python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", model / "requirements.txt"], check=True)
    assert subprocess.run([python, "-I", "-c", "import torch"], stderr=subprocess.DEVNULL).returncode
    return python


def measure(name: str, samples: Path, folder: Path) -> list[str]:
    table = sample_tables.write_table(name, samples, folder / f"{name}.csv")
    run, model, fedmm = folder / name, folder / f"{name}-model", [sys.executable, "-m", "fedmm"]
    if not (model / "README.md").exists():
        words = [table, *sample_tables.READING.get(name, ()), f"output={run}"]
        subprocess.run([*fedmm, "train", *words], check=True, stdout=sys.stderr)
        subprocess.run([*fedmm, "export", run, "--out", model], check=True, stdout=sys.stderr)
    python, requests = environment_for(model), requests_for(table)
    its_start, expected = answers(Path(sys.executable), "fedmm", run, requests)
    _, found = answers(python, "export", model, requests)
    start = median(answers(python, "export", model, requests[:1])[0] for _ in range(STARTS))
    pairs = list(zip(found, expected, strict=True))
    agreeing = sum(ours[:2] == theirs[:2] for ours, theirs in pairs)
    worst = max(abs(ours[2][label] - chance) for ours, theirs in pairs for label, chance in theirs[2].items())
    seconds, peaks = f"{start:.1f} / {its_start:.1f}", f"{found[-1][3]:,.0f} / {expected[-1][3]:,.0f}"
    return [name, f"{agreeing} of {len(pairs)}", f"{worst:.0e}", seconds, peaks]


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    print("| Model | Same labels and flag | Probabilities differ by | First answer, s | Peak, MiB |")
    print("| --- " * 5 + "|")
    for dataset in sys.argv[3:] or ("birds", "genres", "xrays"):
        cells = measure(dataset, Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
        print(f"| {' | '.join(cells)} |", flush=True)
