"""Does bf16 bias PLOT, or only send it down another path, as any tiny change would?

python benchmarks/rounding.py DATA FOLDER [key=value ...]

It is FLIP's protocol on Flowers-102, without augmentation, at 30 classes and 3 clients, so that a client has
as many rows and classes as in the whole task. Each run is held against the first, which has the same seed.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from safetensors.torch import load_file

import fedmm

TASK = [
    "data={name: flowers102, split: coop, classes: 30, shots: 8, val_shots: 0, captions: false}",
    "federation={clients: 3, score_every: 50}",
    "encoders.views=1",
    "method=plot",
]
CHANGES = {
    "fp32": [],
    "fp32, the rate higher by 0.1%": ["optim.lr=0.002002"],
    "fp32, the rate lower by 0.1%": ["optim.lr=0.001998"],
    "bf16": ["precision=bf16", "encoders.precision=bf16"],
    "bf16 for the images' features alone": ["encoders.precision=bf16"],
}


def main(data: str, folder: Path, words: list[str]) -> None:
    print("| Run | Accuracy | Its prompt's relative distance from the first's |\n| --- | --- | --- |")
    prompts = []
    for number, (title, change) in enumerate(CHANGES.items()):
        with redirect_stdout(sys.stderr):
            run = fedmm.run(
                "flip", *TASK, f"data.root={data}", *words, *change, f"output={folder / str(number)}"
            )
        prompts.append(load_file(run.folder / "model.safetensors")["context"])
        distance = (prompts[-1] - prompts[0]).norm() / prompts[0].norm()
        print(f"| {title} | {100 * run.results['metrics']['accuracy']:.1f} | {distance:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
