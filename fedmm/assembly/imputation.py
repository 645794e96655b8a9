"""Imputing the missing values of a run's rows, and of its aggregator's probe set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedmm.assembly.dataset import Dataset
from fedmm.completion.agreement import Judge
from fedmm.completion.fill import Filler, gaps_of, unowned_gaps
from fedmm.completion.outcomes import Completion, apply
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.data.placeholders import fingerprint_as_read
from fedmm.data.rows import Picture, Row, pictures_of
from fedmm.data.sources.base import Subject
from fedmm.data.splits import Splits
from fedmm.encoders.catalog import Encoders
from fedmm.options import build
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest


@dataclass(frozen=True)
class Completed:
    completion: Completion
    probe: list[Row]
    models: dict[str, Any]  # the generators' and the judge's, by setting

    def describe_probe(self) -> dict[str, int] | None:
        with_image = sum(row.is_available("image") for row in self.probe)
        return {"rows": len(self.probe), "with_image": with_image} if self.probe else None


def probe_for(config: Config, dataset: Dataset) -> Sequence[Row]:
    subject = dataset.source.subject
    return build("aggregator", config.aggregator).probe_rows(dataset.taught_names, subject and subject.kind)


def digest_probe(probe: Sequence[Row]) -> str:
    # A probe row's id holds a file name and a line number, which do not affect the result.
    return digest([fingerprint_as_read(replace(row, id="")) for row in probe])


def complete_data(config: Config, dataset: Dataset, encoders: Encoders) -> Completed:
    probe = probe_for(config, dataset)
    _refuse_private_pictures(probe, dataset.splits)
    imputation = Imputation(config, dataset.source.subject, dataset.data.class_names, encoders)
    return imputation.complete(dataset.data, dataset.splits.pictures, probe)


class Imputation:
    """The generators and the judge. They store what they make where the encoders do, if those do."""

    def __init__(
        self, config: Config, subject: Subject | None, class_names: Sequence[str], encoders: Encoders
    ) -> None:
        self.config, agreement, cache_dir = config, config.completion.agreement, encoders.cache_dir
        self.filler = Filler(config.completion, config.modalities, subject, class_names, encoders)
        model, threshold = agreement.model, agreement.threshold
        self.judge = Judge(model, threshold, cache_dir, encoders.processes) if model else None

    def complete(
        self, data: FederatedData, own_pictures: Sequence[Picture], probe: Sequence[Row] = ()
    ) -> Completed:
        """`own_pictures` are the dataset's, before any was hidden. None of them is given as a fill."""
        filler, generators = self.filler, self.filler.generators
        filler.keep_out(own_pictures)
        names: dict[str, str] = {each: getattr(self.config.completion, each).name for each in generators}
        completion = Completion(data, filler.fill(gaps_of(data)), names, self.config.modalities)
        probe = apply(probe, filler.fill(unowned_gaps(probe)))
        sources = [model for modality in sorted(filler.at_work) for model in generators[modality].models]
        if self.judge:
            completion = self.judge.review(completion)
            sources.append(self.judge.source)
        return Completed(completion, probe, {source.setting: source.describe() for source in sources})


def _refuse_private_pictures(probe: Sequence[Row], splits: Splits) -> None:
    if pictures := pictures_of(probe):
        private = {picture.digest for picture in splits.pictures}
        if shared := [picture.name for picture in pictures if picture.digest in private]:
            raise UserError(
                f"The probe set must be public, but it has pictures of the dataset's own rows: "
                f"{first_few(shared)}. Take them out of aggregator.probe."
            )
