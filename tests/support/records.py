"""A table of records: two columns of images, three notes that agree, and fields. Each tells a little."""

import numpy as np
from surveys import COLOURS, draw, save

NOTES = ["history", "findings", "Dr. note"]
COLUMNS = {"image": ["front", "side"], "text": NOTES, "fields": ["age", "sex", "ticket"]}
FIELD_VALUES = {"age": {"min": 0, "max": 100}, "sex": ["F", "M"], "ticket": {"min": 0, "max": 1}}
INPUTS = [name for own in COLUMNS.values() for name in own]


def records(folder, count=240):
    """An image or a note shows the label half of the time, and else any colour. The ticket is noise."""
    rng, names, rows = np.random.default_rng(0), list(COLOURS), []

    def hint(label):
        return names[label if rng.random() < 0.5 else rng.integers(3)]

    for n in range(count):
        label, side = (
            n % 3,
            [draw(folder / f"side {n} {k}.png", hint(n % 3), 1000 * k + n + count) for k in (0, 1)],
        )
        note = hint(label)
        rows.append(
            {
                "front": draw(folder / f"{n}.png", hint(label), n) if n % 7 else "",
                "side": ";".join(side[: 1 + n % 2]),
                **dict.fromkeys(NOTES, f"{note} {note} is a photo"),
                "age": round(35 + 15 * label + 12 * rng.normal()) if n % 5 else "NA",
                "sex": rng.choice(["F", "M"]).item(),
                "ticket": round(rng.random(), 3),
                "label": names[label],
                "client": ("Alta", "Bergen", "Oslo")[n // 3 % 3],
                "split": "train" if n < 2 * count / 3 else "test",
            }
        )
    return rows


def words_for_records(table, rows, *more, **columns):
    data = {"name": "table", "root": str(save(table, rows)), "columns": COLUMNS | columns}
    return [f"data={data}".replace("None", "null"), "method=gaussian", "partition=column", *more]
