"""Why FedMVP as published learns little: its run in cub200-methods, with the tokens left at their own size.

python benchmarks/unshrunk.py SAMPLES OUTPUT [key=value ...]
"""

import sys

from torch import Tensor

from fedmm import experiment
from fedmm.baselines.multimodal.fedmvp import FedMVP
from fedmm.suites.definition import load_suite

PUBLISHED = ["cub200-methods", "method=fedmvp as in its paper", "optim.lr=0.0005"]


def main(samples: str, output: str, *settings: str) -> None:
    shrunk = FedMVP.with_positions

    def unshrunk(self: FedMVP, tokens: Tensor) -> Tensor:
        return shrunk(self, tokens * tokens.shape[-1] ** 0.5)

    FedMVP.with_positions = unshrunk
    (cell,) = load_suite([*PUBLISHED, f"data.root={samples}", f"output={output}", *settings]).cells
    experiment.train(cell.config)


if __name__ == "__main__":
    main(*sys.argv[1:])
