"""Whether this tree gives another commit's weights and scores, for every method under every aggregator.

python benchmarks/same_results.py COMMIT FOLDER

The other commit trains first. This tree then trains from each config.yaml that it stored, so both have the
same resolved settings whatever their defaults are. The models are tiny, and each side fills its own cache.
Finished runs in FOLDER are not repeated, so delete FOLDER/here after changing the code. The other commit's
libraries must be installed too. Weights must agree within 1e-6, and figures within 1e-12. A changed default
goes unseen.
"""

import json
import math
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
    "median": ["aggregator=median:Median"],
    "dropout": ["missing.dropout=0.5", "encoders.pooling=own", "completion.image=placeholder"],
    "several labels": [
        "data={name: 'fedmm.testing.colours:Colours', multi_label: true, val_fraction: 0.2}",
        "partition=iid",
    ],
}
UNSTABLE = ("seconds", "versions", "config", "machine", "format", "checksums", "mistakes", "data_notes")
# A finished gaussian model no longer holds these, and no prediction reads them.
NOT_STORED = (".means", ".counts", ".influence")


def train_there(folder: Path, side: str) -> None:
    """Through the public API alone, which every commit has."""
    import fedmm
    from fedmm.registry import PARTS
    from fedmm.testing.lab import without_pages

    models = folder / "models"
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
                assert not (output / "results.json").exists()


def train_here(folder: Path, commit: str) -> None:
    import fedmm
    from fedmm.testing.lab import without_pages

    with without_pages():
        for run in finished_in(folder / commit):
            places = f"output={folder / 'here' / run}", f"cache_dir={folder / 'here/cache'}"
            fedmm.run(folder / commit / run / "config.yaml", *places, trust_code=True)


def finished_in(side: Path) -> list[str]:
    """In the order of their training, since features are rounded by the batch that first needed them."""
    results = sorted(side.glob("*/results.json"), key=lambda path: path.stat().st_mtime_ns)
    return [path.parent.name for path in results]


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
    if old.keys() - new.keys() or any("familiarity." not in name for name in new.keys() - old.keys()):
        return "OTHER TENSORS"
    is_gaussian = theirs.name.startswith("gaussian")
    names = [name for name in old if not (is_gaussian and name.endswith(NOT_STORED))]
    is_exact = all(torch.equal(old[name], new[name]) for name in names)
    if not all(torch.allclose(old[name], new[name], rtol=1e-6, atol=0) for name in names):
        return "OTHER WEIGHTS"
    old, new = figures(theirs), figures(ours)
    changed = [key for key in old if old[key] != new.get(key, ...)]
    for key in changed:
        are_numbers = isinstance(old[key], float) and isinstance(new.get(key), float)
        if not are_numbers or not math.isclose(old[key], new[key], rel_tol=1e-12, abs_tol=1e-15):
            return f"OTHER FIGURES, such as {key}: {old[key]} and {new.get(key)}"
    weights = "the same weights to the bit" if is_exact else "weights within 1e-6"
    return f"{weights}, and {'figures within 1e-12' if changed else 'the same figures'}"


def main(commit: str, folder: Path) -> None:
    from fedmm.utils.tiny_models import TinyModels

    if not (folder / "models").exists():
        assert all(TinyModels(folder / "models")[name] for name in ("vit", "bert", "vilt", "clip"))
    tree = folder / "tree"
    tree.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    plug_ins = REPOSITORY / "tests/compat/release_1/plug_ins"  # for the manual's median
    for side, source in (("there", tree), ("here", REPOSITORY)):
        print(f"Training {side}", flush=True)
        path = os.pathsep.join([str(source), str(plug_ins)])
        environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        with (folder / f"{side}.log").open("w") as log:
            command = [sys.executable, __file__, f"--{side}", folder, commit]
            subprocess.run(command, env=environment, stdout=log, stderr=log, check=True)
    verdicts = {
        run: verdict(folder / commit / run, folder / "here" / run) for run in finished_in(folder / commit)
    }
    for outcome, count in Counter(verdicts.values()).most_common():
        examples = "; ".join([run for run, own in verdicts.items() if own == outcome][:3])
        print(f"{count} runs have {outcome}, such as {examples}")
    sys.exit(any(outcome.startswith("OTHER") for outcome in verdicts.values()))


if __name__ == "__main__":
    if sys.argv[1] in ("--there", "--here"):
        train = train_there if sys.argv[1] == "--there" else train_here
        train(Path(sys.argv[2]), sys.argv[3])
    else:
        main(sys.argv[1], Path(sys.argv[2]).resolve())
