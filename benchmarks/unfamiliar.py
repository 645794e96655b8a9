"""How many rows `gaussian` flags as unfamiliar: of its own dataset, of the others, and of unseen classes.

python benchmarks/unfamiliar.py SAMPLES FOLDER [--validation]

With noise, three simulated sites each add all their own. `--validation` leaves the test rows out, and scores
the validation rows in their place.
"""

import csv
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import sample_tables
from private_sites import Experiment

from fedmm.assembly.parties import inference_for
from fedmm.data.rows import Row
from fedmm.evaluation.unfamiliar import unfamiliar_inputs

MOST_A_CLASS = {"birds": None, "flowers": 3, "genres": None, "xrays": None, "products": None, "houses": None}
BROAD = "objects"  # Caltech-101, which has birds, flowers and office goods among its classes
WITH_MANY_CLASSES = ("birds", "flowers", "products", BROAD)
DRAWS = 3


def flagged(experiment: Experiment, rows: Sequence[Row]) -> float:
    """The percentage, by the model that was last trained."""
    method, feed = (
        experiment.method,
        inference_for(experiment.config, experiment.task, experiment.method).feed,
    )
    feed.prepare(fixed=rows)
    return 100 * fmean(map(bool, unfamiliar_inputs(method, feed.fixed_batch(rows), rows, {})))


def own_and_others(name: str, experiment: Experiment, tests: dict[str, list[Row]]) -> list[float]:
    """Of its own rows; and of the other datasets', at worst and on average."""
    others = [flagged(experiment, rows) for other, rows in tests.items() if other != name]
    return [flagged(experiment, tests[name]), min(others), fmean(others)]


def at_three_sites(table: Path, left_out: Sequence[str] = ()) -> Path:
    """Rows, or patients, are dealt to the sites in turn."""
    with table.open(encoding="utf-8") as file:
        lines, units = [line for line in csv.DictReader(file) if line["label"] not in left_out], {}
    for number, line in enumerate(lines):
        line["client"] = f"site {units.setdefault(line.get('patient', number), len(units)) % 3}"
    dealt = table.with_stem(f"{table.stem}-{len(left_out)}")
    with dealt.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)
    return dealt


def experiment_on(name: str, table: Path, *words: str) -> Experiment:
    """The flags do not depend on the calibration or the stand-ins, which take most of a fit's time."""
    reading = sample_tables.READING.get(name, ())
    return Experiment(str(table), *reading, "method.calibration=none", "completion.stand_ins=false", *words)


def measure(name: str, table: Path, exact: Experiment, tests: dict[str, list[Row]]) -> list[float | None]:
    exact.scores()
    figures: list[float | None] = [*own_and_others(name, exact, tests)]
    noisy, draws = experiment_on(name, at_three_sites(table), "privacy.epsilon=8"), []
    for _ in range(DRAWS):
        noisy.scores()
        draws.append(own_and_others(name, noisy, tests))
    figures += map(fmean, zip(*draws, strict=True))
    if name not in WITH_MANY_CLASSES:
        return [*figures, None]
    classes = exact.task.class_names
    fewer = experiment_on(name, at_three_sites(table, classes[::3]))
    fewer.scores()
    return [*figures, flagged(fewer, [row for row in tests[name] if row.label % 3 == 0])]


def main(samples: Path, folder: Path, for_choosing: bool) -> None:
    with redirect_stdout(sys.stderr):
        tables = {
            name: sample_tables.write_table(name, samples, folder / f"{name}.csv", for_choosing, most)
            for name, most in (MOST_A_CLASS | {BROAD: None}).items()
        }
        exact = {name: experiment_on(name, at_three_sites(table)) for name, table in tables.items()}
    tests = {name: own.completed.completion.after.test for name, own in exact.items()}
    kinds = ("own", "others, at worst", "others")
    header = ["Trained on", "Test rows", *kinds, *(f"ε = 8: {kind}" for kind in kinds), "unseen classes"]
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for name, table in tables.items():
        with redirect_stdout(sys.stderr):
            figures = measure(name, table, exact[name], tests)
        cells = ("" if each is None else f"{each:.1f}" for each in figures)
        print(f"| {name} | {len(tests[name])} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), "--validation" in sys.argv)
