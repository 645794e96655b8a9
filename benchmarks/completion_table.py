"""FedMVP under each completion choice, on identical gaps, as a Markdown table.

python benchmarks/completion_table.py OUTPUT data.root=CUB [key=value ...]

Finished runs are not repeated, so it can be stopped and started again.
"""

import argparse
import statistics
from typing import Any

from fedmm import experiment
from fedmm.config.files import load_config

CHOICES = {
    "drop": ["completion.image=drop", "completion.text=drop"],
    "placeholder": ["completion.image=placeholder", "completion.text=placeholder"],
    "retrieval": ["completion.image=retrieval", "completion.text=retrieval"],
    "blip": [],  # the preset's: BLIP-VQA for texts, retrieval for images
}
RATIOS = (0.3, 0.5, 0.8)
CASES = {"Both": "accuracy", "Image only": "image_only_accuracy", "Text only": "text_only_accuracy"}


def line(ratio: float, choice: str, runs: list[dict[str, Any]]) -> str:
    scores = ([100 * run["metrics"][metric] for run in runs] for metric in CASES.values())
    cells = [f"{statistics.mean(each):.1f} ± {statistics.pstdev(each):.1f}" for each in scores]
    return f"| {ratio} | {choice} | {' | '.join(cells)} |"


def main(output: str, seeds: list[int], overrides: list[str]) -> None:
    def runs_of(ratio: float, choice: str) -> list[dict[str, Any]]:
        words = [
            "cub200-small",
            f"missing.ratio={ratio}",
            "federation.score_every=10",
            *CHOICES[choice],
            *overrides,
        ]
        return [
            experiment.train(
                load_config([*words, f"seed={seed}", f"output={output}/{choice}-{ratio}-{seed}"])
            )
            for seed in seeds
        ]

    lines = [line(0, "no gaps", runs_of(0, "drop"))]
    for ratio in RATIOS:
        runs = {choice: runs_of(ratio, choice) for choice in CHOICES}
        for rivals in zip(*runs.values(), strict=True):
            for part in ("split", "partition", "gaps"):
                assert len({run["fingerprints"][part] for run in rivals}) == 1, f"the runs differ in {part}"
        lines += [line(ratio, choice, each) for choice, each in runs.items()]
    print(f"\n| Missing | Completion | {' | '.join(CASES)} |", "|" + " --- |" * 5, *lines, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    main(arguments.output, arguments.seeds, arguments.overrides)
