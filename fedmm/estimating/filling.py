"""The cost of the fills that the store lacks, and the rows as they will be once those are made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from fedmm.assembly.dataset import Dataset
from fedmm.assembly.imputation import Imputation, probe_for
from fedmm.completion.borrower import Borrower
from fedmm.completion.fill import gaps_of, unowned_gaps
from fedmm.completion.generator import Fill, Gap, Generator, Job, Outcome
from fedmm.completion.outcomes import Completion, apply
from fedmm.completion.store import FillStore
from fedmm.config.schema import Config
from fedmm.data.placeholders import DUMMY_SENTENCE, noise
from fedmm.data.rows import Picture, Row
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.pretrained import Pretrained
from fedmm.estimating.costs import Cost, Memory
from fedmm.estimating.encoding import Wanted
from fedmm.estimating.meter import Meter
from fedmm.utils.devices import is_accelerator
from fedmm.utils.hashing import derive_seed, digest

ENTRY_BYTES = 4096  # a fill's entry is a small file, which takes a block
FILLS_TIMED_ON_CPU = 2  # a larger batch is little faster there
PICTURES_WEIGHED = 32


@dataclass
class Filled:
    completion: Completion  # with a likely value in place of each fill that is still to be made
    probe: list[Row] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    to_encode: list[Wanted] = field(default_factory=list)  # by the generators and the judge
    models: list[Pretrained] = field(default_factory=list)


class Lookalike(Picture):
    """It shows another picture, under a key of its own that no cache holds."""

    def __init__(self, key: str, picture: Picture) -> None:
        self.name, self.key, self.picture = picture.name, key, picture

    def read(self) -> bytes:
        return self.picture.read()

    def decode(self) -> Image.Image:
        return self.picture.decode()

    def _find_digest(self) -> str:
        return digest("lookalike", self.key)


class FillingCosts:
    """It remembers what it has counted, so fills that several runs share are counted once."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._counted: dict[tuple[Path, str], Fill] = {}  # by the cache and the key
        self._timed: dict[str, tuple[float, Memory, Fill]] = {}  # by the generator's options

    def of(self, config: Config, dataset: Dataset, encoders: Encoders) -> Filled:
        """`encoders` have a scratch cache, and the real store is only read."""
        data, probe = dataset.data, probe_for(config, dataset)
        imputation = Imputation(config, dataset.source.subject, data.class_names, encoders)
        filler, gaps = imputation.filler, [*gaps_of(data), *unowned_gaps(probe)]
        filler.store = FillStore(config.cache_dir)
        filler.keep_out(dataset.splits.pictures)
        outcomes, _ = filler.preview(gaps)
        filled = Filled(Completion(data, outcomes, {}, config.modalities))
        for modality, generator in filler.generators.items():
            unmade = [gap for gap in gaps if gap.modality == modality and gap.row.id not in outcomes]
            if unmade:
                outcomes.update(self._foresee(generator, unmade, config.cache_dir, filled))
                filled.models += generator.models
        filled.probe = apply(probe, outcomes)
        if imputation.judge:
            filled.to_encode.append(imputation.judge.inputs(filled.completion))
        return filled

    def _foresee(
        self, generator: Generator, gaps: Sequence[Gap], cache_dir: Path, filled: Filled
    ) -> dict[str, Outcome]:
        """An outcome for each gap. Their cost is added to `filled`."""
        keys: dict[str, str] = {}  # by row id
        jobs: dict[str, Job] = {}  # by key
        for gap in gaps:
            recipe: Any = generator.plan(gap)
            key = keys[gap.row.id] = generator.key(recipe)
            if (cache_dir, key) not in self._counted:
                jobs[key] = Job(gap, recipe, derive_seed(key, 0), 0)
        if jobs:
            name, seconds, memory = generator.options.name, 0.0, Memory()
            if isinstance(generator, Borrower):
                compared, fills = generator.foresee([job.gap for job in jobs.values()])
                filled.to_encode.append(compared)
            else:
                seconds, memory, example = self._time(generator, [*jobs.values()])
                fills = [_like(example, key, number) for number, key in enumerate(jobs, len(self._counted))]
            self._counted.update(((cache_dir, key), fill) for key, fill in zip(jobs, fills, strict=True))
            unit = f"{gaps[0].modality}s by {name}"
            filled.costs.append(
                Cost("Completion", len(jobs), unit, seconds * len(jobs), _bytes_of(fills), memory)
            )
        return {row: Outcome("generated", self._counted[cache_dir, key]) for row, key in keys.items()}

    def _time(self, generator: Generator, jobs: Sequence[Job]) -> tuple[float, Memory, Fill]:
        """The seconds for one fill, the peak, and a fill that was made."""
        modality = jobs[0].gap.modality
        options = digest(modality, generator.options.model_dump(mode="json"))
        if options not in self._timed:
            batch = jobs[: generator.batch_size]
            if not is_accelerator(self.meter.device):
                batch = batch[:FILLS_TIMED_ON_CPU]
            self.meter.reset_peak()
            try:
                generator.prepare([job.gap for job in batch])
                (example,) = generator.generate(batch[:1])  # loads the models
                seconds = self.meter.typical(partial(generator.generate, batch)) / len(batch)
            finally:
                generator.release()
            if example.flaw:
                example = Fill(picture=noise()) if modality == "image" else Fill(texts=(DUMMY_SENTENCE,))
            self._timed[options] = seconds, self.meter.peak(), example
        return self._timed[options]


def _like(example: Fill, key: str, number: int) -> Fill:
    """Of the example's size, but unlike any other fill, since each will have to be encoded."""
    picture = Lookalike(key, example.picture) if example.picture else None
    return Fill(picture, tuple(f"{text} {number}" for text in example.texts))


def _bytes_of(fills: Sequence[Fill]) -> int:
    pictures = list({fill.picture.digest: fill.picture for fill in fills if fill.picture}.values())
    sizes = [len(picture.read()) for picture in pictures[:PICTURES_WEIGHED]]
    return ENTRY_BYTES * len(fills) + len(pictures) * sum(sizes) // max(len(sizes), 1)
