"""The field's standard protocol on the sample films: several genres each, and an era a site.

python benchmarks/films.py SAMPLES FOLDER [METHOD ...]

Each method's learning rate is the best of three on the first seed's validation rows. The split is the same
for every seed, so no test row has a say. Finished runs in FOLDER are not repeated.
"""

import csv
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from sample_tables import AS_IN_PAPERS

import fedmm
from fedmm.testing.lab import without_pages

PROTOCOL = [
    *AS_IN_PAPERS,
    "data={label_separator: '|', columns: {client: era}}",
    "missing={ratio: 0.7, test_ratio: 0.7}",
    "encoders={image: timm/vit_base_patch32_clip_224.openai, text: sentence-transformers/all-MiniLM-L6-v2}",
    "completion.stand_ins=false",  # so that every method masks
    "per_method={gaussian: {cuts: half}, linear: {cuts: half, unfamiliar: false}}",  # as the others
    "federation={rounds: 20, score_every: 20}",
    "trackers=[]",
]
RATES: dict[str, list[float | None]] = {
    "gaussian": [None],
    "linear": [0.1, 0.3, 1],
    "fedmvp": [0.0005, 0.001, 0.002],
    "fedmultimodal": [0.02, 0.05, 0.15],
    "pmcmfl": [0.001, 0.003, 0.01],
}
SCORES = ("macro_f1", "complete_macro_f1", "image_only_macro_f1", "text_only_macro_f1", "micro_f1", "auroc")


def write_table(samples: Path, path: Path) -> Path:
    """Of every ten films, seven train, one validates and two test."""
    with (samples / "movies/table.csv").open(encoding="utf-8") as file:
        films = list(csv.DictReader(file))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "text", "label", "era", "split"])
        for number, film in enumerate(films):
            split = {7: "validation", 8: "test", 9: "test"}.get(number % 10, "train")
            writer.writerow(
                [samples / "movies" / film["image"], film["text"], film["label"], film["era"], split]
            )
    return path


def train(table: Path, method: str, rate: float | None, seed: int) -> Any:
    words = [*PROTOCOL, f"method={method}", f"seed={seed}"]
    if method == "fedmultimodal":
        words.append("federation.by_modality=false")  # it averages as its authors do
    if rate:
        words.append(f"optim.lr={rate}")
    with redirect_stdout(sys.stderr), without_pages():
        return fedmm.run(table, *words, f"output={table.parent}/{method}-{rate}-{seed}")


def on_validation(run: Any) -> float:
    return run.results["validation"]["macro_f1"]


def main(samples: Path, folder: Path, methods: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table = write_table(samples, folder / "films.csv")
    print(
        f"| Method | Rate | {' | '.join(SCORES)} | Values sent | Seconds |\n|" + " --- |" * (len(SCORES) + 4)
    )
    for method in methods or RATES:
        rate = max(RATES[method], key=lambda rate: on_validation(train(table, method, rate, 0)))
        runs = [train(table, method, rate, seed).results for seed in range(3)]
        scores = ([100 * run["metrics"][name] for run in runs] for name in SCORES)
        cells = [f"{fmean(own):.1f} ± {pstdev(own):.1f}" for own in scores]
        costs = [f"{fmean(run[name] for run in runs):,.0f}" for name in ("communicated_values", "seconds")]
        print(f"| `{method}` | {rate or ''} | {' | '.join([*cells, *costs])} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
