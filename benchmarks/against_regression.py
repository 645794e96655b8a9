"""Methods against a pooled logistic regression on the same features, rows and gaps.

python benchmarks/against_regression.py SAMPLES FOLDER [--methods ...] [--choosing] [key=value ...]

Finished runs in FOLDER are not repeated. `--choosing` leaves the test rows out and scores the validation
rows, for choosing defaults; the regression is then tuned on the rows that it is scored on.
"""

import argparse
import json
import sys
import warnings
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from sample_tables import AS_IN_PAPERS, DATASETS, WITHOUT_CLIP, write_table
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import normalize

from fedmm import experiment
from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.config.files import load_config
from fedmm.config.schema import Config
from fedmm.data.rows import MODALITIES, Row
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.feed import Feed
from fedmm.testing.lab import without_pages
from fedmm.utils.processes import Processes

GAPS = {
    "rows": ["federation.clients=5", "missing.ratio=0.7"],
    "sites": [
        "federation.clients=3",
        "partition={name: dirichlet, alpha: 1}",
        "missing={image_only_clients: 1, text_only_clients: 1}",
    ],
}
CASES = {"": MODALITIES, "image_only_": ("image",), "text_only_": ("text",)}
PENALTIES = (1, 10, 100, 1000)
SMALL_PRESETS = ["federation={rounds: 10, local_epochs: 2}"]


def regression(config: Config) -> dict[str, float]:
    """For each case, the best on validation of a model of both modalities and of each one that is shown."""
    encoders = Encoders(config.encoders, config.cache_dir, Processes())
    data = complete_data(config, load_data(config), encoders).completion.after
    sources = [encoders.summaries(modality) for modality in MODALITIES]
    feed = Feed(sources, 1, config.seed, torch.device("cpu"))
    feed.prepare(fixed=[*data.train, *data.validation, *data.test])

    def table(rows: list[Row], shown: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        batch = feed.fixed_batch(rows)
        parts = [normalize(batch[each].summary) * batch.present[each.modality][:, None] for each in sources]
        features = torch.cat(
            [part * (each in shown) for part, each in zip(parts, MODALITIES, strict=True)], 1
        )
        return features.numpy(), np.array([row.label for row in rows])

    models = []
    for read, penalty in product(CASES.values(), PENALTIES):
        rows = [row for row in data.train if any(map(row.is_available, read))]
        with warnings.catch_warnings(action="ignore"):
            models.append(LogisticRegression(C=penalty, max_iter=300).fit(*table(rows, read)))
    scores = {}
    for prefix, shown in CASES.items():
        validation = table(data.validation or data.test, shown)
        best = max(models, key=lambda model: model.score(*validation))
        scores[f"{prefix}accuracy"] = best.score(*table(data.test, shown))
    return scores


def scores_of(method: str, words: list[str], overrides: list[str], output: Path) -> dict[str, float]:
    if method == "regression":
        if not output.exists():
            output.write_text(json.dumps(regression(load_config([*words, *overrides]))))
        return json.loads(output.read_text())
    length = SMALL_PRESETS if method == "fedmvp" else []
    words = [*words, f"method={method}", *length, "federation.score_every=1000", *overrides]
    config = load_config([*words, f"output={output}"])
    return experiment.train(config).metrics


def main(arguments: argparse.Namespace) -> None:
    print(
        "| Data | Gaps | Method | Both | Image only | Text only | Worst calibration error |\n|" + " --- |" * 7
    )
    for name, gaps, method in product(arguments.datasets, arguments.gaps, arguments.methods):
        table = write_table(name, arguments.samples, arguments.folder / f"{name}.csv", arguments.choosing)
        with redirect_stdout(sys.stderr), without_pages():
            runs = [
                scores_of(
                    method,
                    [str(table), *WITHOUT_CLIP, *AS_IN_PAPERS, *GAPS[gaps], f"seed={seed}", "trackers=[]"],
                    arguments.overrides,
                    arguments.folder / f"{name}-{gaps}-{method}-{seed}",
                )
                for seed in arguments.seeds
            ]
        means = {key: 100 * fmean(run[key] or 0 for run in runs) for key in runs[0]}
        errors = [means[key] for case in CASES if (key := f"{case}calibration_error") in means]
        cells = [
            *(f"{means[f'{case}accuracy']:.1f}" for case in CASES),
            f"{max(errors):.1f}" if errors else "",
        ]
        print(f"| {name} | {gaps} | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("samples", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=["birds", "flowers", "films"])
    parser.add_argument("--gaps", nargs="+", choices=GAPS, default=list(GAPS))
    parser.add_argument("--methods", nargs="+", default=["regression", "gaussian", "linear", "fedmvp"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--choosing", action="store_true")
    main(parser.parse_intermixed_args())
