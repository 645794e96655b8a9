"""The calibration error before and after temperature scaling, on 15 bird classes and on the films.

python benchmarks/calibration.py SAMPLES FOLDER
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import films
from sample_tables import AS_IN_PAPERS, WITHOUT_CLIP, write_table

import fedmm
from fedmm.testing.lab import without_pages

GAPS = ["missing={ratio: 0.5, test_ratio: 0}", "federation={rounds: 10, score_every: 10}", "trackers=[]"]


def main(samples: Path, folder: Path) -> None:
    birds = [
        write_table("birds", samples, folder / "birds.csv"),
        *AS_IN_PAPERS,
        *WITHOUT_CLIP,
        "data.classes=15",
        "federation.clients=3",
        *GAPS,
    ]
    tables = {
        "birds": birds,
        "films": [films.write_table(samples, folder / "films.csv"), *films.PROTOCOL, *GAPS],
    }
    print("| Data | Method | Both | Image only | Text only |\n" + "| --- " * 5 + "|")
    for name, method in (
        ("birds", "linear"),
        ("birds", "fedmvp"),
        ("birds", "gaussian"),
        ("films", "linear"),
        ("films", "gaussian"),
    ):
        with redirect_stdout(sys.stderr), without_pages():
            before, after = (
                fedmm.run(
                    *tables[name],
                    f"method={method}",
                    f"calibrate={on}",
                    f"output={folder}/{name}-{method}-{on}",
                ).results["metrics"]
                for on in (False, True)
            )
        keys = (f"{prefix}calibration_error" for prefix in ("", "image_only_", "text_only_"))
        cells = (f"{100 * before[key]:.1f} → {100 * after[key]:.1f}" for key in keys)
        print(f"| {name} | `{method}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
