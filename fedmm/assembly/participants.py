"""Who trained a run, and so what its results can say about the data: simulated clients, or real sites."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fedmm.assembly.dataset import Dataset
from fedmm.assembly.imputation import Completed, digest_probe
from fedmm.assembly.lacking import count_filled
from fedmm.data.federated import fingerprints
from fedmm.data.gaps import classes_without, count_fills, count_gaps
from fedmm.data.leaks import Note
from fedmm.data.placeholders import fingerprint_as_read
from fedmm.data.rows import Modality
from fedmm.encoders.catalog import Encoders
from fedmm.federation.rounds import RoundRecord
from fedmm.method import BaseMethod, Tensors
from fedmm.runs.folder import Origin
from fedmm.runs.results import Federation, RowCounts
from fedmm.utils.hashing import digest


@dataclass(frozen=True)
class SimulatedClients:
    """All the rows are at hand."""

    dataset: Dataset
    completed: Completed
    encoders: Encoders
    notes: Sequence[Note] = ()
    scripts: Origin = field(default_factory=dict)  # of the metrics

    @cached_property
    def row_fingerprints(self) -> dict[str, str]:
        return fingerprints(self.dataset.splits, self.dataset.data)

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        rows = self.completed.completion.after.located_rows()
        filled = [fingerprint_as_read(row) for *_, row in rows if row.gaps()]
        completed = {"fills": digest(filled), "probe": digest_probe(self.completed.probe)}
        return {**self.row_fingerprints, **completed, **self.scripts}

    @property
    def _models(self) -> dict[str, Any]:
        return self.encoders.models() | self.completed.models

    @cached_property
    def origin(self) -> Origin:
        """What must be unchanged for the run to resume. The method must have chosen its encoders."""
        return self._fingerprints | {setting: model["revision"] for setting, model in self._models.items()}

    def completion_summary(self) -> dict[str, Any] | None:
        return self.completed.completion.summary()

    def lacking_classes(self, method: BaseMethod, model: Tensors) -> dict[Modality, list[int]]:
        lacking = classes_without(self.dataset.data.train)
        return {modality: labels for modality, labels in lacking.items() if modality in method.modalities}

    def lacking_filled(self) -> dict[Modality, int]:
        return count_filled(self.completed.completion)

    def facts(self, history: Sequence[RoundRecord], is_private: bool) -> dict[str, Any]:
        """The fields of `Results` that are about the data."""
        before, after, splits = self.dataset.data, self.completed.completion.after, self.dataset.splits
        held_out = {"validation": splits.validation, "test": splits.test}
        return {
            "sites": before.sites,
            "rows": RowCounts(
                train=len(before.train),
                trained_on=len(after.train),
                validation=len(before.validation),
                test=len(before.test),
            ),
            "missing": count_gaps(before.train),
            "missing_test": count_gaps(before.test),
            "filled_test": count_fills(after.test),
            "labels_by_client": None if is_private else before.label_counts(),
            "data_notes": [note.text for note in self.notes],
            "synthetic_data": self.dataset.source.synthetic,
            "features": self.encoders.counts(),
            "cut_texts": self.encoders.cut_texts(),
            "probe": self.completed.describe_probe(),
            "fingerprints": self._fingerprints | {"dataset": splits.dataset},
            "held_out": {split: digest(sorted(row.id for row in rows)) for split, rows in held_out.items()},
            "models": self._models,
        }


@dataclass(frozen=True)
class RealSites:
    """Nothing is known of the rows but what the sites sent, which the rounds' records hold."""

    federation: Federation
    origin: Origin
    encoders: Encoders
    notes: Sequence[Note] = ()

    def completion_summary(self) -> dict[str, Any] | None:
        return None

    def lacking_classes(self, method: BaseMethod, model: Tensors) -> dict[Modality, list[int]]:
        return method.lacking_classes(model)

    def lacking_filled(self) -> dict[Modality, int]:
        return {}

    def facts(self, history: Sequence[RoundRecord], is_private: bool) -> dict[str, Any]:
        """The fields of `Results` that are about the data."""
        sites, last = self.federation.sites, history[-1]
        by_site = {site: count for record in history for site, count in (record["rows"] or {}).items()}
        trained = sum(by_site.values()) or None
        totals = [record["masked"]["rows"] for record in history if "masked" in record]
        if totals and not is_private:  # masks hide each site's number, so the fullest round stands for all
            trained = max(totals)
        missed = {site: sum(site in record["absent"] for record in history) for site in sites}
        absent = {site: rounds for site, rounds in missed.items() if rounds}
        validation = (last["validation"] or {}).get("rows", 0)
        return {
            "sites": sites,
            "federation": self.federation.model_copy(update={"absent": absent}),
            "rows": RowCounts(
                train=trained, trained_on=trained, validation=validation, test=last["metrics"]["rows"]
            ),
            "data_notes": [note.text for note in self.notes],
            "synthetic_data": False,
            "fingerprints": {"split": digest(sites, trained)},
            "models": self.encoders.models(),
        }


Participants = SimulatedClients | RealSites
