"""The simplest rival of each method in the suite cub200-methods: a linear probe on what that method reads.

python benchmarks/probes.py SAMPLES

It is scikit-learn's logistic regression on the suite's pooled training rows, with every caption. A missing
modality is the mean one. The penalty and the modalities' balance are chosen on the validation rows.
"""

import sys
from collections.abc import Sequence
from itertools import product

import numpy as np
from sklearn.linear_model import LogisticRegression

from fedmm.assembly.dataset import load_data
from fedmm.data.images.transforms import View
from fedmm.data.rows import Row
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.feed import Feed
from fedmm.suites.definition import load_suite
from fedmm.utils.processes import Processes

PROBES = {
    "ViT": ["vit"],
    "BERT": ["bert"],
    "ViT and BERT": ["vit", "bert"],
    "pixels and BERT": ["pixels", "bert"],
}


def main(samples: str) -> None:
    (cell,) = load_suite(["cub200-methods", f"data.root={samples}", "method=gaussian"]).cells
    config = cell.config
    data, encoders = load_data(config).data, Encoders(config.encoders, config.cache_dir, Processes())
    vit, bert = encoders.summaries("image"), encoders.summaries("text")
    feed = Feed([vit, bert], 1, config.seed, encoders.processes.device)
    feed.prepare(data.train, [*data.validation, *data.test])
    train = [row.with_value("text", (text,)) for row in data.train for text in row.texts]
    train += [row for row in data.train if not row.texts] * 10  # as often as a row with ten captions
    splits = train, data.validation, data.test

    def read(name: str, row: Row) -> np.ndarray | None:
        if name == "bert":
            return bert.lookup(feed.caption(row))[0].numpy() if row.texts else None
        if row.image and name == "vit":
            return vit.lookup(View(row.image))[0].numpy()
        return np.asarray(row.image.decode().resize((16, 16)), float).ravel() if row.image else None

    def features(name: str) -> list[np.ndarray]:
        """Of each split, centred and scaled by the training rows."""
        found = [[read(name, row) for row in rows] for rows in splits]
        known = np.stack([each for each in found[0] if each is not None])
        mean, size = known.mean(0), known.var(0).sum() ** 0.5
        return [
            np.stack([0 * mean if each is None else (each - mean) / size for each in own]) for own in found
        ]

    blocks = {name: features(name) for name in ("vit", "bert", "pixels")}
    labels = [[row.label for row in rows] for rows in splits]

    def scores(names: Sequence[str], penalty: float, balance: float) -> list[float]:
        weights = [balance, 1][: len(names)]
        joined = [
            np.hstack([w * blocks[name][split] for w, name in zip(weights, names, strict=True)])
            for split in range(3)
        ]
        model = LogisticRegression(C=penalty, max_iter=300).fit(joined[0], labels[0])
        return [100 * model.score(joined[split], labels[split]) for split in (1, 2)]

    print("| Probe on | Validation | Test |\n| --- | --- | --- |")
    for title, names in PROBES.items():
        tried = [scores(names, *each) for each in product((1, 10, 100), (1, 0.3, 3)[: 2 * len(names) - 1])]
        validation, test = max(tried, key=lambda own: own[0])
        print(f"| {title} | {validation:.1f} | {test:.1f} |")


if __name__ == "__main__":
    main(sys.argv[1])
