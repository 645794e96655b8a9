"""Each workload beside its baseline, on the GPU if there is one. docs/results.md explains the figures.

python benchmarks/speed.py FLOWERS [WORKLOAD ...] [key=value ...]

FLOWERS is Flowers-102 with captions, or the folder above it. Settings go to the workloads on it, as in
speed.together=4. Models and the cache are made afresh in a temporary folder, so the first run is a cold one.
It needs the extra `benchmarks`. All the workloads take about two hours on two CPU cores.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from table import BOOKKEEPING, Table
from workloads import COMPARED, ROUNDS, SCORING, SMALL

HERE = Path(__file__).parent.resolve()
# The baselines follow no other setting, so any other would change only our side's work.
FAIR = (
    "precision",
    "speed.",
    "data.",
    "partition",
    "federation.clients",
    "optim.batch_size",
    "encoders.views",
)


class Bench:
    """This process imports nothing large, since a child's peak memory starts from its parent's."""

    def __init__(self, folder: Path, arguments: argparse.Namespace, settings: list[str]) -> None:
        self.folder, self.arguments = folder, arguments
        self.machine = self.measure("machine")
        asked = [word.removeprefix("precision=") for word in settings if word.startswith("precision=")]
        precisions = list(dict.fromkeys(["fp32", *(asked or self.machine["precisions"])]))
        settings = [f"data.root={arguments.flowers.resolve()}", *settings]
        self.table = Table(
            self.measure, folder, "flowers102", settings, precisions, arguments.turns, arguments.profile
        )

    def call(self, *command: str, **environment: str) -> str:
        """The last line that it prints."""
        paths = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
        # Huge pages, as the `fedmm` command has them, for both sides.
        environment = os.environ | {"PYTHONPATH": paths, "THP_MEM_ALLOC_ENABLE": "1"} | environment
        done = subprocess.run(
            [sys.executable, *command], cwd=self.folder, env=environment, stdout=subprocess.PIPE, text=True
        )
        if done.returncode:
            sys.exit(f"This failed: {' '.join(command)}")
        return done.stdout.splitlines()[-1]

    def measure(self, function: str, *arguments: object, **environment: str) -> Any:
        return json.loads(self.call(str(HERE / "measure.py"), function, json.dumps(arguments), **environment))

    def small(self, *words: str, turns: int = 10, export: str = "") -> Any:
        self.table.need(SMALL)
        on_cpu = {"ACCELERATE_USE_CPU": "true"} if export else {}  # as Flower's side is
        return self.measure(
            "small_rounds", [*SMALL, *words, *BOOKKEEPING], turns, export, self.arguments.profile, **on_cpu
        )

    def flower(self) -> Iterator[str]:
        if not find_spec("flwr"):
            yield "Flower is not installed, so it was not measured. Install the extra `benchmarks`."
            return
        job = str(self.folder / "job.safetensors")
        self.small(export=job)
        theirs = json.loads(self.call(str(HERE / "flower_job.py"), job))
        yield f"In Flower: {median(theirs[1:]):.2f} s a round, after a first of {theirs[0]:.1f} s."
        for manner, together in (("by default", "null"), ("one at a time", 1), ("all at once", 100)):
            run = self.small(f"speed.together={together}", export=job)
            took, gap = median(run["times"][1:]), self.measure("difference", job)
            yield (
                f"Here, {manner}: {took:.3f} s, faster by {median(theirs[1:]) / took:.1f}. "
                f"The last weights differ by {gap:.0e} of their change.{run['profile']}"
            )

    def scoring(self) -> Iterator[str]:
        self.table.need(SCORING)
        run = self.measure("scoring", [*SCORING, *BOOKKEEPING], self.arguments.profile)
        first, *later = run["times"]
        yield f"Scoring 50,000 cached rows: {median(later):.2f} s ({first:.2f} s at first).{run['profile']}"

    def start(self) -> Iterator[str]:
        self.table.need(SMALL)
        words = [*SMALL, *BOOKKEEPING, "federation={clients: 2, rounds: 1}", "data={train: 100, test: 100}"]
        took = []
        for turn in range(6):
            started = time.time()
            self.call("-m", "fedmm", "train", *words, f"output=start-{turn}")
            took.append((self.folder / f"start-{turn}" / "rounds.jsonl").stat().st_mtime - started)
        yield f"A small run on a warm cache, to the end of its first round: {median(took[1:]):.1f} s."

    def processes(self) -> Iterator[str]:
        self.table.need(words := [*self.table.words(ROUNDS["promptfl"]), "federation.rounds=2"])
        self.measure("cold", words, False)
        took = []
        for count in (1, 2):
            launch = [
                "-m",
                "torch.distributed.run",
                "--standalone",
                "--local-addr=127.0.0.1",
                f"--nproc-per-node={count}",
            ]
            command = [*launch, "-m", "fedmm", "train", *words, f"output=on-{count}"]
            self.call(*command, OMP_NUM_THREADS="1", ACCELERATE_USE_CPU="true")
            rounds = (self.folder / f"on-{count}" / "rounds.jsonl").read_text().splitlines()
            took.append(json.loads(rounds[-1])["seconds"])
        one, two = took
        yield f"A PromptFL round: {one:.1f} s on one core, {two:.1f} s on two: {one / two:.2f} times as fast."

    def scale(self) -> Iterator[str]:
        for clients, rows, test in (
            (100, 20, 500),
            (1000, 20, 500),
            (10_000, 20, 500),
            (10, 200, 500),
            (10, 2000, 5000),
        ):
            data = f"data={{train: {clients * rows}, test: {test}}}"
            times = self.small(
                data, f"federation={{clients: {clients}, participation: {10 / clients}}}", turns=20
            )["times"]
            took = 1000 * median(times[1:])
            yield f"{clients:,} clients of {rows:,} rows, 10 a round, {test:,} scored: {took:.0f} ms."

    def memory(self) -> Iterator[str]:
        memory, picture = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 4 * 1365 * 768
        count = 10 * int(1.15 * memory / picture / 10)
        if shutil.disk_usage(self.folder).free < 1.2 * count * picture:
            yield f"Not measured: a cache larger than memory needs {count * picture / 1e9:.0f} GB of disk."
            return
        data = f"data={{train: {count - 100}, test: 100, pictures: {count}}}"
        run = self.small(data, "method=small_job:Bulky", "federation={clients: 10, local_epochs: 1}", turns=0)
        size = sum(shard.stat().st_size for shard in self.folder.glob("cache/**/*.safetensors"))
        yield (
            f"A cache of {size / 1e9:.0f} GB beside {memory / 1e9:.0f} GB of memory: "
            f"{run['cold']:.0f} s to fill, and {run['times'][0]:.0f} s for a round that reads it all "
            f"and scores {run['accuracy']:.0%}."
        )

    def help(self) -> Iterator[str]:
        took = []
        for _ in range(5):
            started = time.perf_counter()
            self.call("-m", "fedmm", "--help")
            took.append(time.perf_counter() - started)
        yield f"`fedmm --help`: {median(took):.2f} s."


OTHERS = ("flower", "scoring", "start", "processes", "scale", "memory", "help")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("words", nargs="*", help=f"settings, and any of: {' '.join([*COMPARED, *OTHERS])}")
    parser.add_argument("--turns", type=int, help="timed rounds or steps, after one to warm up")
    parser.add_argument("--profile", action="store_true", help="show where our time goes")
    arguments, known = parser.parse_intermixed_args(), [*COMPARED, *OTHERS]
    names = [word for word in arguments.words if "=" not in word] or known
    for name in set(names) - set(known):
        parser.error(f"there is no workload '{name}'. Choose from: {', '.join(known)}")

    for word in (word for word in arguments.words if "=" in word and not word.startswith(FAIR)):
        parser.error(f"the baselines would ignore {word}. These can be set: {', '.join(FAIR)}")

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments, [word for word in arguments.words if "=" in word])
        print(bench.machine, flush=True)
        if compared := [name for name in names if name not in OTHERS]:
            print("", *bench.table.heading(), sep="\n")
        for name in compared:
            print(bench.table.row(name), flush=True)
        for name in (name for name in names if name in OTHERS):
            print("", *getattr(bench, name)(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
