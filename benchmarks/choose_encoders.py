"""`gaussian`'s scores with each candidate for the encoders of `fedmm train TABLE`, on validation rows.

python benchmarks/choose_encoders.py SAMPLES FOLDER

No test row is read. The last column is the time of a whole command on a small table, with an empty cache.
"""

import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from sample_tables import AS_IN_PAPERS, CLIP, DINO, MINILM, READING, WITHOUT_CLIP, write_table

import fedmm
from fedmm.testing.lab import without_pages

CANDIDATES = {
    "DINOv2 and MiniLM": WITHOUT_CLIP,
    "CLIP": [f"encoders.image={CLIP}", f"encoders.text={CLIP}"],
    "all three": [f"encoders.image=[{DINO}, {CLIP}]", f"encoders.text=[{MINILM}, {CLIP}]"],
}
NAMES = ("birds", "flowers", "genres", "products", "xrays", "houses")


def scores(name: str, candidate: str, samples: Path, folder: Path) -> str:
    """From the image, and from the text if there is one."""
    table = write_table(name, samples, folder / f"{name}.csv", for_choosing=True)
    words = [
        *CANDIDATES[candidate],
        *AS_IN_PAPERS,
        "method.cuts=half",
        *READING.get(name, ()),
        f"output={folder / name / candidate}",
    ]
    with redirect_stdout(sys.stderr), without_pages():
        results = fedmm.run(table, *words, "trackers=[]").results
    figures = (results["metrics"][f"{each}_only_{results['headline']}"] for each in results["modalities"])
    return " / ".join(f"{100 * figure:.1f}" for figure in figures)


def cold_seconds(candidate: str, samples: Path, folder: Path) -> float:
    table = write_table("birds", samples, folder / "cold.csv", for_choosing=True, most=2)
    places = [
        f"cache_dir={folder / 'cold' / candidate / 'cache'}",
        f"output={folder / 'cold' / candidate / 'run'}",
    ]
    start = time.perf_counter()
    command = [sys.executable, "-m", "fedmm", "train", table, *CANDIDATES[candidate], *AS_IN_PAPERS, *places]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    samples, folder = map(Path, sys.argv[1:])
    print(f"| Encoders | {' | '.join(NAMES)} | Seconds |\n|" + " --- |" * (len(NAMES) + 2))
    for candidate in CANDIDATES:
        cells = [scores(name, candidate, samples, folder) for name in NAMES]
        print(
            f"| {candidate} | {' | '.join(cells)} | {cold_seconds(candidate, samples, folder):.0f} |",
            flush=True,
        )
