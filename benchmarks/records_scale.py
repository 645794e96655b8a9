"""Time and peak memory of `fedmm train` on records, at ten times the rows, the columns and the text.

python benchmarks/records_scale.py

The text model is tiny and random, so that our own work shows. Each run has its own process and cache.
"""

import csv
import random
import tempfile
import time
from pathlib import Path

from many_sites import peak_of

from fedmm.utils.tiny_models import TinyModels

WORDS = ["a", "photo", "of", "red", "green", "blue", "bird", "is", "this"]
JOBS = {  # rows, fields, and words in each of two texts
    "start": (20, 1, 5),
    "base": (1000, 5, 100),
    "ten times the rows": (10_000, 5, 100),
    "ten times the fields": (1000, 50, 100),
    "ten times the text": (1000, 5, 1000),
}


def write_table(path: Path, rows: int, fields: int, words: int) -> list[str]:
    """Returns the fields' names."""
    draw, names = random.Random(0), [f"field_{number}" for number in range(fields)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["label", "history", "findings", *names])
        for number in range(rows):
            texts = (" ".join(draw.choices(WORDS, k=words)) for _ in range(2))
            writer.writerow(["ab"[number % 2], *texts, *(f"{draw.gauss(number % 2, 3):.2f}" for _ in names)])
    return names


def main(folder: Path) -> None:
    model = TinyModels(folder)["bert"]
    for name, job in JOBS.items():
        fields = write_table(table := folder / f"{name}.csv", *job)
        columns = f"data.columns={{text: [history, findings], fields: {fields}}}"
        started = time.monotonic()
        peak = peak_of(
            folder, "train", table, columns, f"encoders.text={model}", f"cache_dir={folder / name}"
        )
        print(f"{name}: {time.monotonic() - started:.0f} s, {peak:,.0f} MiB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
