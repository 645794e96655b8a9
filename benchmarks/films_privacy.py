"""What row privacy costs `gaussian` on the sample films, whose seven eras are the sites.

python benchmarks/films_privacy.py SAMPLES FOLDER

The noise is secret, so no two runs of this agree exactly.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean, pstdev

from films import PROTOCOL, write_table

import fedmm
from fedmm.testing.lab import without_pages

DRAWS = 5


def aurocs(table: Path, name: str, draws: int, *words: str) -> str:
    found = []
    for draw in range(draws):
        settings = [
            *PROTOCOL,
            "missing={ratio: 0, test_ratio: 0}",
            *words,
            f"output={table.parent}/{name}-{draw}",
        ]
        with redirect_stdout(sys.stderr), without_pages():
            found.append(fedmm.run(table, *settings).results["metrics"]["auroc"])
    return f"{fmean(found):.3f}" + f" ± {pstdev(found):.3f}" * (draws > 1)


def main(samples: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table = write_table(samples, folder / "films.csv")
    print(f"Without noise: {aurocs(table, 'plain', 1)}\n")
    print("| ε | Added once | Added by each site |\n| --- | --- | --- |")
    for epsilon in (1, 3, 8):
        cells = (
            aurocs(table, f"{noise}-{epsilon}", DRAWS, f"privacy={{epsilon: {epsilon}, noise: {noise}}}")
            for noise in ("server", "clients")
        )
        print(f"| {epsilon} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
