"""Time and peak memory of `fedmm inspect` on tables of 10,000 and 100,000 rows.

python benchmarks/inspect_scale.py

Every row has its own small JPEG and text, among 100 labels and 20 sites. A run on 100 rows gives what any run
costs, mostly imports, and the last ratios are of what the rows add to that.
"""

import io
import random
import tempfile
import time
from pathlib import Path

from memory import peak_megabytes
from PIL import Image

SIZES = (100, 10_000, 100_000)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, picture, rng, lines = (
            Path(name),
            io.BytesIO(),
            random.Random(0),
            ["image,text,label,client\n"],
        )
        Image.effect_noise((64, 64), 40).save(picture, "JPEG")
        for number in range(SIZES[-1]):
            (folder / f"{number}.jpg").write_bytes(picture.getvalue() + b"%d" % number)
            lines.append(f"{number}.jpg,bird {number} has wings,c{number // 5 % 100},s{rng.randrange(20)}\n")
        costs = []
        for size in (SIZES[0], *SIZES):  # the first only warms the disk's cache
            (folder / "rows.csv").write_text("".join(lines[: size + 1]))
            started = time.perf_counter()
            words = ["inspect", "data={name: table, root: rows.csv}", "partition=column", "cache_dir=cache"]
            peak = peak_megabytes(folder, *words)
            costs.append((time.perf_counter() - started, peak))
            print(f"{size:,} rows: {costs[-1][0]:.1f} s, {peak:,.0f} MiB", flush=True)
    for what, (fixed, small, large) in zip(("Time", "Memory"), zip(*costs[1:], strict=True), strict=True):
        added = (large - fixed) / (small - fixed)
        print(f"{what}: {large / small:.1f} times, or {added:.1f} above the fixed cost.")
