"""Whole records: a table's default against a pooled, tuned scikit-learn pipeline on the same features.

python benchmarks/records.py SAMPLES FOLDER [TASK ...]

The pipeline is a logistic regression on all inputs side by side. It has the encoders' features, standardised
numbers and one-hot categories; a missing value is filled with the mean and flagged. Its penalty, and the
weight of the fields beside the features, are chosen by cross-validation on the training rows.
"""

import csv
import random
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
from private_sites import Experiment
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from fedmm.assembly.parties import inference_for
from fedmm.data.fields import Range
from fedmm.data.rows import Row
from fedmm.evaluation.statistics import BINS

SEEDS, NOISE = (0, 1, 2), [f"noise_{number}" for number in range(10)]
TASKS = {
    "xrays": (
        "xrays",
        "image: filename, text: [clinical_notes, other_notes], label: covid, "
        "group: patientid, client: country",
        ["age", "sex", "view", "temperature", "pO2_saturation"],
    ),
    "houses": (
        "houses",
        "image: [frontal, kitchen, bedroom, bathroom]",
        ["bedrooms", "bathrooms", "area"],
    ),
}


def with_noise(table: Path, copy: Path) -> Path:
    """Five columns of random numbers, and five of random categories."""
    draw = random.Random(0)
    with table.open(encoding="utf-8") as source, copy.open("w", encoding="utf-8", newline="") as file:
        lines = csv.DictReader(source)
        writer = csv.DictWriter(file, [*(lines.fieldnames or ()), *NOISE])
        writer.writeheader()
        for line in lines:
            cells = [*(round(draw.gauss(0, 1), 2) for _ in range(5)), *draw.choices("abcd", k=5)]
            writer.writerow(line | dict(zip(NOISE, cells, strict=True)))
    return copy


def columns_of(run: Experiment, rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """For each input, `[rows, width]` with NaN where it is missing."""
    feed = inference_for(run.config, run.task, run.method).feed
    feed.prepare(fixed=rows)
    batch, columns = feed.fixed_batch(rows), {}
    for own in run.method.features.values():
        values = own.exactly(batch).numpy()
        if isinstance(run.task.fields.get(own.name), Range):
            values = np.array([[float(str(row.values.get(own.name, 0)))] for row in rows])
        columns[own.name] = np.where(own.present(batch).numpy()[:, None], values, np.nan)
    return columns


def rivals_scores(run: Experiment) -> dict[str, float]:
    """Its accuracy on whole test rows, and with each input missing."""
    data, fields = run.completed.completion.after, run.task.fields
    train, test = columns_of(run, data.train), columns_of(run, data.test)
    labels, truth = (np.array([row.label for row in rows]) for rows in (data.train, data.test))

    def matrix(columns: dict[str, np.ndarray], weight: float) -> np.ndarray:
        parts = []
        for name, own in columns.items():
            mean, deviation = np.nanmean(train[name], 0), np.nanstd(train[name], 0)
            spread = np.linalg.norm(deviation) + 1e-9
            parts += [np.nan_to_num((own - mean) / spread) * (weight if name in fields else 1)]
            parts += [np.isnan(own[:, :1]) * np.isnan(train[name]).any()]
        return np.hstack(parts)

    def merit(choice: tuple[float, float]) -> float:
        rows = matrix(train, choice[1])
        narrow = rows @ np.linalg.qr(rows.T)[0]  # the same fit, in as many columns as there are rows
        groups = [row.group or row.id for row in data.train]
        model = LogisticRegression(C=choice[0], max_iter=500)
        return cross_val_score(
            model, narrow, labels, groups=groups, cv=GroupKFold(5), scoring="neg_log_loss"
        ).mean()

    strength, weight = max(product((0.1, 0.3, 1, 3, 10), (0.3, 1, 3)), key=merit)
    model = LogisticRegression(C=strength, max_iter=500).fit(matrix(train, weight), labels)
    cases = {"": test} | {f"no_{name}_": test | {name: own * np.nan} for name, own in test.items()}
    return {f"{prefix}accuracy": model.score(matrix(own, weight), truth) for prefix, own in cases.items()}


def sureness_of(run: Experiment) -> dict[str, float]:
    """The scored model's mean confidence, and the calibration error that chance alone would give it."""
    rows = run.completed.completion.after.test
    sure = inference_for(run.config, run.task, run.method).logits(rows).softmax(1).amax(1).numpy()
    bins, draws = (
        np.minimum(sure * BINS, BINS - 1).astype(int),
        np.random.default_rng(0).random((200, len(rows))),
    )
    errors = [np.abs(np.bincount(bins, sure - (own < sure))).sum() / len(rows) for own in draws]
    return {"confidence": sure.mean(), "by_chance": fmean(errors)}


def measure(name: str, samples: Path, folder: Path, seeds: Sequence[int] = SEEDS) -> list[str]:
    (dataset, columns, fields), ours, rivals, noised = TASKS[name], [], [], []
    table = samples / dataset / "table.csv"
    root = f"data.image_root={table.parent / 'images' if dataset == 'xrays' else table.parent}"
    longer = with_noise(table, folder / f"{name}.csv")
    for seed in seeds:
        run = Experiment(str(table), f"data.columns={{{columns}, fields: {fields}}}", root, f"seed={seed}")
        ours.append(run.scores() | sureness_of(run))
        rivals.append(rivals_scores(run))
        wider = f"data.columns={{{columns}, fields: {[*fields, *NOISE]}}}"
        noised.append(Experiment(str(longer), wider, root, f"seed={seed}").scores())

    def mean(draws: list[dict[str, float]], key: str) -> str:
        found = [100 * each[key] for each in draws if each.get(key) is not None]
        return f"{fmean(found):.1f}" if found else ""

    lines = [f"| {name} | `gaussian` | Pipeline | That input alone |", "| --- | --- | --- | --- |"]
    lines.append(f"| all inputs | {mean(ours, 'accuracy')} | {mean(rivals, 'accuracy')} | |")
    for each in run.task.modalities:
        without, alone = f"no_{each}_accuracy", mean(ours, f"{each}_only_accuracy")
        lines.append(f"| without {each} | {mean(ours, without)} | {mean(rivals, without)} | {alone} |")
    lines.append(f"| with ten columns of noise | {mean(noised, 'accuracy')} | | |")
    titles = {
        "confidence": "mean confidence",
        "calibration_error": "calibration error",
        "by_chance": "the same by chance alone",
    }
    return lines + [f"| {title} | {mean(ours, key)} | | |" for key, title in titles.items()]


def main(samples: Path, folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or TASKS:
        with redirect_stdout(sys.stderr):
            lines = measure(name, samples, folder)
        print("\n".join(["", *lines]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
