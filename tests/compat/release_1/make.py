"""Makes `stored/`, with the first release (commit 34f0678) on the import path and never a later one.

PYTHONPATH=RELEASE:plug_ins python make.py    # in a copy of this folder at /fixtures, which the files name

Pages and plots are left out for their size; nothing reads them again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from typer.testing import CliRunner

import fedmm
from fedmm.cli import app

HERE = Path(__file__).parent.resolve()
STORED = HERE / "stored"
COLOURS = {"red": (190, 0, 0), "green": (0, 190, 0), "blue": (0, 0, 190), "yellow": (190, 190, 0)}
BASE = f"""
cache_dir: {STORED}/cache
data: {{name: table, root: {STORED}/table/rows.csv}}
encoders: {{image: {STORED}/models/vit, text: {STORED}/models/bert, vilt: {STORED}/models/vilt,
  clip: {STORED}/models/clip, grid: 1}}
partition: column
federation: {{rounds: 2}}
per_method: {{fedmvp: {{common_width: 4, latent_width: 8}}, mmfed: {{width: 8}}, bpl: {{samples: 2}}}}
optim: {{optimizer: sgd, momentum: 0.9, lr: 0.01, batch_size: 5}}
speed: {{together: 1}}
trackers: []
"""
EXAMPLE = "method={name: 'gated_fusion:GatedFusion', local_gate: true}"
PLAIN = "method=gated_fusion:GatedFusion"
RUNS = {
    "fedmvp": [
        "aggregator={name: cka, probe_size: 4}",
        f"completion={{image: retrieval, text: {{name: blip, vqa_model: {STORED}/models/vqa}}}}",
        "completion.text.caption_model=null",
        f"completion.agreement.model={STORED}/models/clip",
        "encoders.views=2",
    ],
    "examples": [EXAMPLE, "completion.text=main_colour:MainColour", "aggregator=median:Median"],
    "local": [PLAIN, "aggregator=local"],
    "fedotp": ["method=fedotp", "scenario=personalised", "aggregator=fedadam", "federation.rounds=4"],
    "promptsrc": ["method=promptsrc", "scenario=personalised", "aggregator=fedavgm", "federation.rounds=4"],
}
UNFINISHED = ("fedotp", "promptsrc")
HOOKS = [
    ["method=first_hooks:Staged"],
    ["method=first_hooks:Stacked", "speed.together=3"],
    *([PLAIN, f"aggregator=first_hooks:{name}"] for name in ("Shrinking", "Clipping", "Pooled", "Gated")),
    [PLAIN, "completion.text=first_hooks:Hello"],
    ["method=promptfl", "data={name: 'first_hooks:Pictures', split: fedmvp}", "partition=iid"],
    [PLAIN, "data=first_hooks:Pictures"],
]


def make_table():
    (STORED / "table").mkdir(parents=True)
    rng, lines = np.random.default_rng(0), ["image,text,label,client,split"]
    for n in range(48):
        name, colour = list(COLOURS.items())[n % 4]
        Image.fromarray((rng.integers(0, 60, (6, 6, 3)) + colour).astype("uint8")).save(
            STORED / f"table/{n}.png"
        )
        image, text = f"{n}.png" * (n % 7 != 1), f"a {name} {'shape ' * (n % 3)}" * (n % 7 != 4)
        site = ("Alta", "Bergen", "Oslo")[n % 5 % 3]
        lines.append(
            f"{image},{text},{name},{site},{'train' if n < 28 else 'validation' if n < 33 else 'test'}"
        )
    (STORED / "table/rows.csv").write_text("\n".join(lines) + "\n")


def make_models():
    from tiny_models import TinyModels

    models = TinyModels(STORED / "models")
    assert all(models[name] for name in ("vit", "bert", "vilt", "clip", "vqa"))


def command(*words):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def outcome(words, output):
    run = fedmm.run(STORED / "base.yaml", *words, f"output={output}", f"cache_dir={HERE / 'scratch/cache'}")
    rounds = [json.loads(line) for line in (run.folder / "rounds.jsonl").read_text().splitlines()]
    return {
        "words": words,
        "losses": [each["losses"] for each in rounds],
        "accuracy": run.results["metrics"]["accuracy"],
        "rows": run.results["metrics"]["rows"],
        "clients_scored": len(run.results["by_client"] or ()),
        "communicated_values": run.results["communicated_values"],
        "split": run.results["fingerprints"]["split"],
    }


def main():
    from fedmm.registry import PARTS
    from fedmm.testing.lab import Lab

    make_table()
    make_models()
    (STORED / "base.yaml").write_text(BASE.lstrip())
    for name, words in RUNS.items():
        fedmm.run(STORED / "base.yaml", *words, f"output={STORED / 'runs' / name}")
        command(
            "predict", STORED / "runs" / name, STORED / "table/rows.csv", "--out", STORED / f"runs/{name}.csv"
        )

    lab = Lab.__new__(Lab)
    lab.file, lab.folder = STORED / "base.yaml", STORED / "unfinished"
    for name in UNFINISHED:
        lab.interrupt(RUNS[name], write=3, output=name)

    indented = "".join(f"  {line}\n" for line in BASE.strip().splitlines())
    grid = "{method: [zeroshot, lpt], scenario: [base_to_novel], seed: [0, 1]}"
    (STORED / "suite.yaml").write_text(f"output: {STORED}/suite\nbase:\n{indented}grid: {grid}\n")
    command("compare", STORED / "suite.yaml")

    cases = [[f"method={name}"] for name in PARTS["method"]]
    cases += [[PLAIN, f"aggregator={name}", "federation.rounds=3"] for name in PARTS["aggregator"]] + HOOKS
    lines = [json.dumps(outcome(words, HERE / f"scratch/{n}")) for n, words in enumerate(cases)]
    (STORED / "outcomes.jsonl").write_text("\n".join(lines) + "\n")

    for pattern in ("report.html", "log.txt", ".lock", "plots", "locks", ".locks"):
        for path in list(STORED.rglob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    main()
