"""The time to score a task with many labels a row, and the size of a real site's counts.

python benchmarks/many_labels.py [labels] [rows]

The logits are made up, so no model is timed. Every row has four labels, an image and a text. An untrained
model gives about half of all labels to every row, which is the costliest case.

A site's probabilities are rounded before they are counted. With 1,800 labels that lowers the AUROC by 0.007.
"""

import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

from fedmm.data.objectives import MultiLabel
from fedmm.data.rows import MODALITIES, Picture, Row
from fedmm.evaluation.evaluator import Evaluator
from fedmm.evaluation.scenarios import Global, HeldOut, Query
from fedmm.evaluation.scoring import Ask, Scoring
from fedmm.evaluation.statistics import Request
from fedmm.federation.messages import to_bytes


def scorers(classes: int, count: int, usual: float) -> tuple[Scoring, Ask, Ask]:
    """The scoring, and what it asks of each audience. `usual` is the logit of a label that a row lacks."""
    rng, objective = np.random.default_rng(0), MultiLabel(classes)
    labels = [tuple(sorted(rng.choice(classes, 4, replace=False).tolist())) for _ in range(count)]
    values = {"image": Picture("picture", bytes), "text": ("words",)}
    rows = [Row(str(n), own[0], values, labels=own) for n, own in enumerate(labels)]
    logits = torch.tensor(rng.normal(usual, 1.5, (count, classes))).float() + 3 * objective.targets(rows)
    inference = SimpleNamespace(
        method=SimpleNamespace(modalities=MODALITIES, thresholds=lambda: None),
        feed=SimpleNamespace(objective=objective, fixed=lambda batch: lambda: batch, caption=lambda row: ""),
        run=lambda _, batch: logits[[int(row.id) for row in batch]],
    )
    names, scenario = [f"c{n}" for n in range(classes)], Global(Global.Options(name="global"))
    task = SimpleNamespace(class_names=names, modalities=MODALITIES, metric="macro_f1")
    held_out = HeldOut([*map(Query, rows)])
    return Scoring(scenario, task), *(
        partial(Evaluator(inference, scenario, names, audience).evaluate, held_out, None)
        for audience in ("owner", "others")
    )


if __name__ == "__main__":
    classes, count = [*map(int, sys.argv[1:]), *(1800, 2000)[len(sys.argv) - 1 :]]
    for model, usual in (("Trained", -7), ("Untrained", 0)):
        scoring, owner, others = scorers(classes, count, usual)
        started = time.process_time()
        exact = scoring.last_scores(owner).record["metrics"]["auroc"]
        seconds = time.process_time() - started
        sent = others(Request("details"))
        coarse = scoring.scores(lambda _, sent=sent: sent)["metrics"]["auroc"]
        print(
            f"{model}: {seconds:.1f} CPU s for the last scores. "
            f"A site sends {len(to_bytes(sent)) / 1e6:.1f} MB; its AUROC is {coarse:.4f}, not {exact:.4f}.",
            flush=True,
        )
