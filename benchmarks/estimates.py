"""What `--estimate` says of a run, against what the run then takes.

    python benchmarks/estimates.py FOLDER cub200-small data.root=$FEDMM_SAMPLE_DATA/cub200 data.classes=4

FOLDER must be new, and gets the cache and the run. Without a GPU, times are CPU seconds, which other work on
the machine disturbs less. A run's encoding and completion include loading their models, unlike the estimate.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from fedmm import experiment
from fedmm.assembly.dataset import load_data
from fedmm.config.files import load_config
from fedmm.config.schema import Config
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.estimating.costs import STAGES
from fedmm.estimating.estimator import estimating
from fedmm.estimating.meter import Meter
from fedmm.federation import rounds
from fedmm.reporting.terminal import show_table
from fedmm.runs.folder import RunFolder
from fedmm.utils.processes import Processes

CLOCK = time.perf_counter if torch.cuda.is_available() else time.process_time


def estimated(config: Config) -> dict[str, float]:
    started, dataset = CLOCK(), load_data(config)
    with estimating(CLOCK) as estimator:
        estimate = estimator.estimate([[config]], lambda _: dataset)
    assert estimate.is_complete, estimate.findings
    seconds = {stage: estimate.of(stage).seconds for stage in STAGES}
    sizes = [*estimate.memory, *(estimate.of(stage).disk for stage in STAGES[:3])]
    return figures(seconds, CLOCK() - started, sizes)


def measured(config: Config) -> dict[str, float]:
    meter, seconds = Meter(Processes().device, CLOCK), Counter[str]()

    def charge(stage: str, owner: Any, name: str) -> None:
        plain: Callable[..., Any] = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            results, before = [], seconds.total()
            taken = meter.once(lambda: results.append(plain(*arguments)))
            inner = seconds.total() - before  # retrieval encodes, for one
            seconds[stage] += taken - inner
            return results[0]

        setattr(owner, name, timed)

    charge("Completion", experiment, "complete_data")
    charge("Encoding", FrozenEncoder, "prepare")
    charge("Training", rounds, "_train")
    charge("Training", RunFolder, "save_round")
    charge("Scoring", rounds, "score_round")
    whole = meter.once(lambda: experiment.train(config))
    folders = (config.cache_dir / "fills", config.cache_dir / "features", config.output)
    sizes = [sum(512 * path.stat().st_blocks for path in each.rglob("*.*")) for each in folders]
    pictures = (config.cache_dir / "fills").glob("*/pictures/*/*")
    sizes[0] += sum(512 * path.stat().st_blocks for path in pictures)
    return figures({stage: seconds[stage] for stage in STAGES}, whole, [*meter.peak(), *sizes])


def figures(seconds: dict[Any, float], whole: float, sizes: list[int]) -> dict[str, float]:
    names = ("Host memory", "GPU memory", "Fills", "Features", "Run folder")
    times = seconds | {"All four": sum(seconds.values()), "The command itself": whole}
    return {f"{name}, s": own for name, own in times.items()} | {
        f"{name}, MB": own / 1e6 for name, own in zip(names, sizes, strict=True)
    }


def main(folder: Path, words: list[str]) -> None:
    """Each side has a process of its own, for the sake of its peak."""
    folder.mkdir(parents=True)
    words = [*words, f"cache_dir={folder / 'cache'}", f"output={folder / 'run'}"]
    sides = []
    for side in ("estimated", "measured"):
        command = [sys.executable, __file__, f"--{side}", *words]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        sides.append(json.loads(output.splitlines()[-1]))
    rows = [[name, *(f"{side[name]:,.1f}" for side in sides)] for name in sides[0]]
    show_table([["", "Estimated", "Measured"], *rows])


if __name__ == "__main__":
    first, *rest = sys.argv[1:]
    if first in ("--estimated", "--measured"):
        print(json.dumps((estimated if first == "--estimated" else measured)(load_config(rest))))
    else:
        main(Path(first), rest)
