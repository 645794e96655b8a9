"""Estimating runs from top to bottom: fills, features, a trial, and the rounds."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from fedmm.assembly.dataset import Dataset
from fedmm.assembly.parties import inference_for, rows_read, scoring_for
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.config.schema import Config
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.estimating.costs import Estimate
from fedmm.estimating.encoding import EncodingCosts, items_by_reader
from fedmm.estimating.filling import FillingCosts
from fedmm.estimating.meter import Clock, Meter
from fedmm.estimating.rounds import cost_of_rounds
from fedmm.estimating.schedule import schedule_of
from fedmm.estimating.trial import Rates, Trial
from fedmm.runs.folder import RunFolder
from fedmm.utils.console import progress, without_bars
from fedmm.utils.devices import is_out_of_memory
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes

Training = Sequence[Config]  # runs that train one model, and differ in how it is scored
LESS_MEMORY = {
    "filling gaps": "Lower the batch_size under completion, or set completion.image.cpu_offload.",
    "encoding": "Choose smaller models under encoders.",
    "training and scoring": "Lower optim.batch_size and raise optim.accumulation, or choose smaller models.",
}


@contextmanager
def estimating(clock: Clock = time.perf_counter) -> Iterator["Estimator"]:
    """Whatever the trials write goes to a scratch folder, which is deleted."""
    with TemporaryDirectory(prefix="fedmm-estimate-", ignore_cleanup_errors=True) as scratch:
        yield Estimator(Path(scratch), clock)


class Estimator:
    """Fills and features are charged to the first run that needs them."""

    def __init__(self, scratch: Path, clock: Clock) -> None:
        self.scratch, self.processes, self.backbones = scratch, Processes(), BackboneCache()
        self.meter = Meter(self.processes.device, clock)
        self.filling, self.encoding = FillingCosts(self.meter), EncodingCosts(self.meter)
        self._models: set[tuple[str, str]] = set()  # by name and revision
        self._doing = ""

    def estimate(
        self, trainings: Sequence[Training], data_of: Callable[[Config], Dataset], title: str = "Estimating"
    ) -> Estimate:
        """Of runs whose steps cost the same. Each one's work is counted, and only the first is timed."""
        estimate = Estimate()
        with progress(title, sum(map(len, trainings)), "run") as bar, without_bars():

            def announce(doing: str) -> None:
                self._doing = doing
                bar.set_postfix_str(doing, refresh=not bar.n)

            try:
                for _ in self._add_runs(estimate, trainings, data_of, announce):
                    bar.update()
            except UserError as error:
                estimate.is_complete = False
                estimate.findings.append(f"A run would stop here: {error}")
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                place = "GPU" if isinstance(error, torch.OutOfMemoryError) else "machine"
                advice = LESS_MEMORY.get(self._doing, "")
                estimate.is_complete = False
                estimate.findings.append(
                    f"The {place} ran out of memory while {self._doing}, and so would a run. {advice}".strip()
                )
        gc.collect()
        torch.cuda.empty_cache()
        places = zip(("machine", "GPU"), estimate.memory, self.meter.capacity(), strict=True)
        for place, needed, capacity in places:
            if 0 < capacity < needed:
                estimate.findings.append(f"The {place} has only {capacity / 1e9:,.1f} GB of memory.")
        return estimate

    def _add_runs(
        self,
        estimate: Estimate,
        trainings: Sequence[Training],
        data_of: Callable[[Config], Dataset],
        announce: Callable[[str], None],
    ) -> Iterator[None]:
        """It yields after each run."""
        announce("loading the models")
        first = trainings[0][0]
        encoders = Encoders(first.encoders, self.scratch, self.processes, backbones=self.backbones)
        task = task_for(first, data_of(first), encoders)
        method = method_to_train(first, task)
        rates: Rates | None = None

        for config, trains in ((each, each is training[0]) for training in trainings for each in training):
            announce("filling gaps")
            filled = self.filling.of(config, data_of(config), encoders)
            estimate.costs += filled.costs
            data = filled.completion.after
            if not data.train and method.trained():
                raise UserError(f"Every training row is dropped, or lacks what {config.method.name} reads.")

            announce("encoding")
            inference = inference_for(config, task, method)
            training, scored = rows_read(config, data, method)
            wanted = items_by_reader(method.inputs, inference.feed.items(training, [*scored, *filled.probe]))
            for reader, items in (pair for each in (*filled.to_encode, wanted) for pair in each.items()):
                if isinstance(reader, FrozenEncoder):
                    estimate.costs.append(self.encoding.of(reader, items, config.cache_dir))
                    filled.models.append(reader.source)

            announce("training and scoring")
            if rates is None:
                with torch.enable_grad():
                    trial = Trial(config, task, method, data, len(filled.probe), self.meter)
                    rates = trial.measure(self.scratch)
            scoring = scoring_for(config, task, bool(data.validation))
            schedule = schedule_of(config, inference, scoring, filled.completion, self._rounds_done(config))
            estimate.add(cost_of_rounds(config, schedule, rates, wanted, self.meter.device, trains))
            models = [*encoders.models().values(), *(model.describe() for model in filled.models)]
            self._models.update((model["name"], model["revision"]) for model in models)
            yield

    def _rounds_done(self, config: Config) -> int:
        folder = RunFolder(config, self.processes)
        try:
            return 0 if folder.finished_results() else folder.rounds_done()
        except UserError:  # the folder is not this run's, which will need another
            return 0

    def downloads(self) -> int:
        """The bytes that the hub's models take. The trials have fetched any that the runs will load."""
        from huggingface_hub import constants

        files: set[Path] = set()
        for name, revision in self._models:
            repository = "--".join(["models", *name.partition("@")[0].split("/")])
            snapshot = Path(constants.HF_HUB_CACHE, repository, "snapshots", revision)
            files.update(path.resolve() for path in snapshot.rglob("*") if path.is_file())
        return sum(path.stat().st_size for path in files)
