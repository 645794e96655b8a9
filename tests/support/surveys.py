"""A user's small table of pictures, and the files that it can be saved as."""

import csv
import json

import numpy as np
import openpyxl
import pyarrow
from PIL import Image
from pyarrow import parquet

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
KINDS = ("csv", "tsv", "xlsx", "jsonl", "parquet")


def draw(path, colour="red", seed=0, **options):
    noise = np.random.default_rng(seed).integers(-30, 30, (8, 8, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + COLOURS[colour]).astype("uint8")).save(path, **options)
    return path.name


def survey(folder, count=18):
    names = list(COLOURS) * count
    return [
        {"image": draw(folder / f"{n}.png", names[n], n), "text": f"a photo {n}", "label": names[n]}
        for n in range(count)
    ]


def noisy_survey(folder, count=90):
    """At three sites, with a split of its own. A fifth of the labels are wrong."""
    rng, names = np.random.default_rng(0), list(COLOURS)
    return [
        record
        | {
            "label": names[(n + (rng.random() < 0.2)) % 3],
            "text": f"{record['label']} " * (1 + n % 7) + "a " * (n // 7),
            "client": ("Alta", "Bergen", "Oslo")[n // 3 % 3],
            "split": ("train", "validation", "test")[3 * n // count],
        }
        for n, record in enumerate(survey(folder, count))
    ]


def with_test_labels_permuted(records):
    names = list(COLOURS)
    return [
        each | {"label": names[names.index(each["label"]) - 1]} if each["split"] == "test" else each
        for each in records
    ]


def save(path, records):
    """By each format's own library, and none of fedmm's code."""
    header = list(records[0])
    cells = [header, *([record[key] for key in header] for record in records)]
    match path.suffix:
        case ".jsonl":
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        case ".parquet":
            parquet.write_table(pyarrow.Table.from_pylist(records), path)
        case ".xlsx":
            book = openpyxl.Workbook()
            for number, row in enumerate(cells, 1):
                for column, value in enumerate(row, 1):
                    cell = book.active.cell(number, column, value)
                    cell.data_type = "s" if isinstance(value, str) else cell.data_type
            book.save(path)
        case suffix:
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",").writerows(cells)
    return path


def reopen(path):
    match path.suffix:
        case ".jsonl":
            lines = path.read_text("utf-8").split("\n")[:-1]
            return [json.loads(line, parse_constant=int) for line in lines]  # NaN is not JSON
        case ".parquet":
            return parquet.read_table(path).to_pylist()
        case ".xlsx":
            header, *rows = openpyxl.load_workbook(path).active.values
        case suffix:
            with path.open(encoding="utf-8-sig", newline="") as file:
                header, *rows = csv.reader(file, delimiter="\t" if suffix == ".tsv" else ",")
    return [dict(zip(header, row, strict=True)) for row in rows]


def words_for(table, *more):
    return [f"data={{name: table, root: {table}}}", "federation.clients=2", *more]
