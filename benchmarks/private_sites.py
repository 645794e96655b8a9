"""What privacy costs `gaussian` at sites: the sample birds, films and X-rays, with a table's own encoders.

python benchmarks/private_sites.py SAMPLES FOLDER [TASK ...]

The sites are simulated, with the stages that real ones run. Under masks, each adds its share of the noise.
The masks themselves only round a total, and are left out. The noise is secret, so no two runs agree exactly.
"""

import csv
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import NamedTuple

import sample_tables
import torch
from sklearn.metrics import roc_auc_score

from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.assembly.privacy import guarantee_for, stages_for
from fedmm.assembly.simulating import simulate
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.config.files import load_config
from fedmm.encoders.catalog import Encoders
from fedmm.federation.rounds import run_rounds
from fedmm.utils.processes import Processes

DRAWS, EPSILONS = 5, (1, 3, 8)


class Task(NamedTuple):
    dataset: str
    sites: int
    metrics: tuple[str, ...]


TASKS = {
    "birds": Task("birds", 3, ("accuracy", "calibration_error")),
    "films-2": Task("genres", 2, ("auroc", "macro_f1", "calibration_error")),
    "films-7": Task("genres", 7, ("auroc", "macro_f1", "calibration_error")),
    "xrays": Task("xrays", 3, ("auroc", "calibration_error")),
}


def write_sites(task: Task, samples: Path, path: Path) -> Path:
    """Rows, or patients, are dealt to the sites in turn. The validation rows train too."""
    sample_tables.SOME_FILMS, units, lines = sys.maxsize, dict[object, int](), []
    for number, line in enumerate(sample_tables.DATASETS[task.dataset](samples)):
        site = units.setdefault(line.get("patient", number), len(units)) % task.sites
        lines.append(line | {"client": f"site {site}", "split": line["split"].replace("validation", "train")})
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)
    return path


class Experiment:
    def __init__(self, *words: str) -> None:
        self.config = load_config([*words, "output=unused"])
        dataset = load_data(self.config)
        encoders = Encoders(self.config.encoders, self.config.cache_dir, Processes())
        self.task = task_for(self.config, dataset, encoders)
        self.method, self.completed = (
            method_to_train(self.config, self.task),
            complete_data(self.config, dataset, encoders),
        )

    def scores(self, epsilon: float | None = None, is_masked: bool = False) -> dict[str, float]:
        config = self.config
        if epsilon:
            config = config.model_copy(
                update={"privacy": config.privacy.model_copy(update={"epsilon": epsilon})}
            )
        server, simulation = simulate(config, self.task, self.method, self.completed)
        if is_masked:
            sites = server.clients
            stages = stages_for(guarantee_for(config, self.method, sites, sites), self.method)
            setup = simulation.clients[0].setup
            setup = replace(setup, training=replace(setup.training, stages=stages))
            simulation.trainers = [replace(client, setup=setup) for client in simulation.clients]
            simulation.trainer.local = setup.training
        ((record, _),) = run_rounds(server, simulation)
        return dict(record["metrics"])

    def zero_shot(self) -> dict[str, float]:
        """CLIP alone, from the image."""
        _, simulation = simulate(self.config, self.task, self.method, self.completed)
        feed, rows = simulation.clients[0].setup.training.feed, self.completed.completion.after.test
        joined, names = self.method.features["image"], self.method.stand_ins.names_in("image")[-1]
        logits = joined.exactly(feed.fixed_batch(rows))[:, joined.blocks[-1]] @ names.T
        held = self.task.objective.membership(self.task.objective.targets(rows))
        chances = (100 * logits).softmax(1)
        accuracy = held[torch.arange(len(rows)), logits.argmax(1)].mean().item()
        return {"accuracy": accuracy, "auroc": roc_auc_score(held, chances)}


def cell(draws: list[dict[str, float]], metric: str) -> str:
    if metric not in draws[0]:
        return ""
    values = [100 * each[metric] for each in draws]
    return f"{fmean(values):.1f}" + (f" ± {pstdev(values):.1f}" if len(values) > 1 else "")


def measure(task: Task, table: Path) -> Iterator[tuple[str, list[dict[str, float]]]]:
    words = [str(table), *sample_tables.READING.get(task.dataset, ())]
    yield "exact, by files", [Experiment(*words, "method.calibration=own_rows").scores()]
    private = Experiment(*words, "privacy.epsilon=8")
    yield "zero-shot", [private.zero_shot()]
    for epsilon in EPSILONS:
        yield f"ε = {epsilon}, own noise", [private.scores(epsilon) for _ in range(DRAWS)]
        if task.sites > 2:
            yield f"ε = {epsilon}, masks", [private.scores(epsilon, is_masked=True) for _ in range(DRAWS)]


def main(samples: Path, folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or TASKS:
        task = TASKS[name]
        with redirect_stdout(sys.stderr):
            lines = list(measure(task, write_sites(task, samples, folder / f"{name}.csv")))
        print(f"\n| {name} | {' | '.join(task.metrics)} |\n|{' --- |' * (1 + len(task.metrics))}")
        for title, draws in lines:
            print(f"| {title} | {' | '.join(cell(draws, metric) for metric in task.metrics)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
