"""The time to mask a message, and the peak memory of `fedmm combine` as the sites grow.

python benchmarks/many_sites.py FOLDER [SITES ...]

One site's file is made from a few sentences, under a plan that says nothing more than its classes. The other
sites' are copies with further noise and another identity.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from timing import seconds

from fedmm.federation.privacy.masks import Masks, public_key_of, session_of
from fedmm.sites.contributions import Contribution

VALUES, MASKING_SITES = 10**6, 7


def seconds_to_mask() -> float:
    keys = [X25519PrivateKey.generate() for _ in range(MASKING_SITES)]
    public, values = [public_key_of(key) for key in keys], torch.randn(VALUES, dtype=torch.float64)
    every = [Masks(key, session_of("a plan", public)) for key in keys]
    return median(seconds(lambda own=own: own.cover(values, "a message", public)) for own in every)


def peak_of(folder: Path, *words: object) -> float:
    """Of a fedmm command, in MiB."""
    command, environment = [sys.executable, "-m", "fedmm", *map(str, words)], {"FEDMM_HOME": str(folder)}
    process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def write_files(folder: Path, count: int) -> list[Path]:
    (folder / "plan.yaml").write_text("data: {name: table, class_names: [cardinal, wren]}")
    lines = [f"bird number {number},{('cardinal', 'wren')[number % 2]}" for number in range(40)]
    (folder / "site.csv").write_text("\n".join(["text,label", *lines]))
    peak_of(folder, "contribute", "plan.yaml", "site.csv", "--out", "first.fedmm")
    first, paths = Contribution.read(folder / "first.fedmm"), [folder / f"{n}.fedmm" for n in range(count)]
    for path in paths:
        about = first.about.model_copy(update={"site": path.stem, "releases": []})
        sums = first.sums | {"text/sums": first.sums["text/sums"] + torch.randn_like(first.sums["text/sums"])}
        Contribution(about, sums).write(path, 0o600)
    return paths


def main(folder: Path, counts: list[int]) -> None:
    print(f"Masking {VALUES:,} values among {MASKING_SITES} sites: {seconds_to_mask():.3f} s a site")
    folder.mkdir(parents=True, exist_ok=True)
    paths = write_files(folder, max(counts))
    for count in counts:
        started = time.monotonic()
        peak = peak_of(folder, "combine", "plan.yaml", *paths[:count], "--out", f"combined-{count}")
        size, took = paths[0].stat().st_size / 1e6, time.monotonic() - started
        print(f"Combining {count} files of {size:.1f} MB: {peak:,.0f} MiB, {took:.0f} s", flush=True)
    for path in paths:
        path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), [int(each) for each in sys.argv[2:]] or [3, 30, 300])
