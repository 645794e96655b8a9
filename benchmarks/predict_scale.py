"""How `fedmm predict` grows with rows, classes, sites and the cache's other shards, on tiny random models.

python benchmarks/predict_scale.py FOLDER

Each case runs in a new process, on rows that the cache has not seen. The time leaves out the imports.
"""

import csv
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import fedmm
from fedmm.commands.predict import predict_table
from fedmm.encoders.cache import FeatureCache
from fedmm.testing.lab import without_pages
from fedmm.utils.tiny_models import TinyModels

CASES = [
    (2_000, 20, 1),
    (20_000, 20, 1),
    (2_000, 2_000, 1),
    (20_000, 2_000, 1),
    (8_000, 20, 80),
    (8_000, 20, 800),
]
OTHER_SHARDS, PICTURES = 3_000, 200


def write_table(path: Path, rows: int, classes: int, sites: int) -> Path:
    with path.open("w", newline="") as file:
        lines = (
            [f"{n % PICTURES}.png", f"{path.stem} {n}", n % classes, n // 7 % sites] for n in range(rows)
        )
        csv.writer(file).writerows([["image", "text", "label", "client"], *lines])
    return path


def train(folder: Path, models: TinyModels, classes: int, sites: int) -> Path:
    """With several sites, each has its own model."""
    name = f"{classes}-classes-{sites}-sites"
    table = write_table(folder / f"{name}.csv", max(2 * classes, 14 * sites), classes, sites)
    words = [
        f"encoders.image={models['vit']}",
        f"encoders.text={models['bert']}",
        f"cache_dir={folder}/cache",
    ]
    words += ["method=linear", "federation.rounds=1", "trackers=[]"]
    words += ["aggregator=local", "scenario=personalised"] * (sites > 1)
    with without_pages():
        return fedmm.run(table, *words, f"output={folder / name}").folder


def predict(run: Path, table: Path) -> tuple[float, float]:
    fedmm.load(run).predict(table.parent / "0.png", table.stem, client="0")  # transformers imports lazily
    start = time.perf_counter()
    with redirect_stdout(sys.stderr):
        predict_table(run, table, table.with_suffix(".out.csv"))
    seconds, status = time.perf_counter() - start, Path("/proc/self/status").read_text()
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1024  # getrusage would count the parent's


def crowd(cache_dir: Path) -> None:
    for folder in cache_dir.glob("features/*/*"):
        cache = FeatureCache(cache_dir, {})
        cache.folder = folder
        for shard in range(OTHER_SHARDS):
            cache.add({f"{shard}-{key}": torch.zeros(1, 4) for key in range(64)})


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(0, 255, (PICTURES, 32, 32, 3), "uint8")
    ):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    models, spawn = TinyModels(folder / "models"), multiprocessing.get_context("spawn")
    with redirect_stdout(sys.stderr):
        runs = {case: train(folder, models, *case) for case in dict.fromkeys(case[1:] for case in CASES)}

    def measure(rows: int, classes: int, sites: int, shards: int = 0) -> None:
        table = write_table(folder / f"new-{rows}-{classes}-{sites}-{shards}.csv", rows, classes, sites)
        with ProcessPoolExecutor(1, spawn) as pool:
            seconds, megabytes = pool.submit(predict, runs[classes, sites], table).result()
        print(
            f"| {rows:,} | {classes:,} | {sites:,} | {shards:,} | {seconds:.1f} | {megabytes:,.0f} |",
            flush=True,
        )

    print("| Rows | Classes | Sites | Other shards | Seconds | Peak MB |\n|" + " --- |" * 6)
    for case in CASES:
        measure(*case)
    crowd(folder / "cache")
    measure(*CASES[0], OTHER_SHARDS)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
