"""Whether this tree gives another commit's weights and scores, for every method under every aggregator.

python benchmarks/same_results.py COMMIT FOLDER

The models are tiny, and each side fills its own cache. Finished runs in FOLDER are not repeated, so delete
FOLDER/here after changing the code. The other commit's libraries must be installed too.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parent.parent.resolve()
SHORT = {"fedmvp": {"common_width": 16, "latent_width": 16}, "mmfed": {"width": 16}, "bpl": {"samples": 2}}
VARIANTS = {
    "personalised": ["scenario=personalised"],
    "personalised alone": ["scenario=personalised", "aggregator=local"],
    "personalised pooled": ["scenario=personalised", "aggregator=centralised"],
    "base to novel": ["scenario=base_to_novel", "federation.directions=true", "encoders.views=live"],
    "vectorised": ["speed.together=3", "aggregator=fedprox"],
}
UNSTABLE = ("seconds", "versions", "config", "machine")


def train_all(folder: Path, side: str) -> None:
    """Through the public API alone, which every commit has."""
    import fedmm
    from fedmm.registry import PARTS
    from fedmm.testing.lab import without_pages
    from fedmm.testing.models import TinyModels

    models = folder / "models"
    if not models.exists():
        assert all(TinyModels(models)[name] for name in ("vit", "bert", "vilt", "clip"))
    encoders = {"image": "vit", "text": "bert", "vilt": "vilt", "clip": "clip"}
    settings = {
        "cache_dir": str(folder / side / "cache"),
        "data": {
            "name": "demo",
            "classes": 4,
            "rows_per_class": 10,
            "test_fraction": 0.3,
            "val_fraction": 0.15,
        },
        "missing": {"ratio": 0.4, "test_ratio": 0.4},
        "completion": {"image": "retrieval"},
        "encoders": {key: str(models / name) for key, name in encoders.items()} | {"grid": 2},
        "partition": {"name": "dirichlet", "alpha": 1, "min_rows": 2},
        "federation": {"clients": 4, "participation": 0.75, "rounds": 3},
        "per_method": SHORT,
        "optim": {"batch_size": 4, "lr": 0.003},
        "trackers": [],
    }
    cases = {name: [f"aggregator={name}"] for name in PARTS["aggregator"]} | VARIANTS
    cases["cka"].append("aggregator.probe_size=4")
    with without_pages():
        for method, (case, words) in product(PARTS["method"], cases.items()):
            output = folder / side / f"{method}, {case}"
            try:
                fedmm.run(settings, f"method={method}", *words, f"output={output}")
            except fedmm.UserError:  # such as new classes for a method that has a head
                assert not output.exists()


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from () if key in UNSTABLE else leaves(inner, f"{path}/{key}")
    else:
        yield path, value


def figures(run: Path) -> dict[str, Any]:
    rounds = [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]
    return dict(leaves([json.loads((run / "results.json").read_text()), rounds]))


def verdict(theirs: Path, ours: Path) -> str:
    import torch
    from safetensors.torch import load_file

    old, new = (load_file(run / "model.safetensors") for run in (theirs, ours))
    if old.keys() != new.keys() or not all(torch.equal(old[name], new[name]) for name in old):
        return "OTHER WEIGHTS"
    old, new = figures(theirs), figures(ours)
    changed = [key for key in old if old[key] != new.get(key, ...)]
    for key in changed:
        if not isinstance(new.get(key), float) or abs(old[key] - new[key]) > 1e-15:
            return f"OTHER FIGURES, such as {key}: {old[key]} and {new.get(key)}"
    return "the same weights, and figures within 1e-15" if changed else "the same to the bit"


def main(commit: str, folder: Path) -> None:
    (tree := folder / "tree").mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    for side, source in ((commit, tree), ("here", REPOSITORY)):
        print(f"Training: {side}", flush=True)
        environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        with (folder / f"{side}.log").open("w") as log:
            command = [sys.executable, __file__, "--train", folder, side]
            subprocess.run(command, env=environment, stdout=log, stderr=log, check=True)
    runs = sorted(path.parent.name for path in (folder / commit).glob("*/results.json"))
    verdicts = {run: verdict(folder / commit / run, folder / "here" / run) for run in runs}
    for (outcome, case), count in sorted(
        Counter((v, run.partition(", ")[2]) for run, v in verdicts.items()).items()
    ):
        print(f"{case}: {count} runs have {outcome}")
    sys.exit(any(outcome.startswith("OTHER") for outcome in verdicts.values()))


if __name__ == "__main__":
    if sys.argv[1] == "--train":
        train_all(Path(sys.argv[2]), sys.argv[3])
    else:
        main(sys.argv[1], Path(sys.argv[2]).resolve())
