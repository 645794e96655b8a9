"""What a run writes while it trains, and when it has finished."""

from dataclasses import asdict, dataclass, field
from functools import cached_property

from fedmm.data.federated import fingerprints
from fedmm.data.placeholders import fingerprint_as_read
from fedmm.encoders.catalog import Encoders
from fedmm.federation.client import ClientSetup
from fedmm.federation.state import State
from fedmm.method import count_values
from fedmm.runs.folder import RunFolder
from fedmm.runs.preparation import Completed, Loaded, digest_probe
from fedmm.runs.protection import guarantee_for
from fedmm.runs.records import Record
from fedmm.runs.results import summarise
from fedmm.utils.hashing import digest


@dataclass
class Recording:
    folder: RunFolder
    loaded: Loaded
    completed: Completed
    encoders: Encoders
    history: list[Record] = field(default_factory=list)

    @cached_property
    def row_fingerprints(self) -> dict[str, str]:
        return fingerprints(self.loaded.splits, self.loaded.data)

    def begin(self) -> State | None:
        """The checkpoint to resume from, if there is one. The encoders must have been chosen."""
        completed = self.completed
        filled = [
            fingerprint_as_read(row) for *_, row in completed.completion.after.located_rows() if row.gaps()
        ]
        self._prints = self.row_fingerprints | {
            "fills": digest(filled),
            "probe": digest_probe(completed.probe),
        }
        self._models = self.encoders.models() | completed.models
        self._origin = self._prints | {setting: model["revision"] for setting, model in self._models.items()}
        checkpoint, self.history = self.folder.resume(self._origin)
        self.folder.write_setup(completed.completion.summary())
        return checkpoint

    def add(self, record: Record, state: State) -> None:
        self.history.append(record)
        self.folder.save_round(record, state, self._origin)

    def results(self, setup: ClientSetup, data_notes: list[str]) -> Record:
        loaded, method = self.loaded, setup.training.method
        guarantee = guarantee_for(self.folder.config, method, len(loaded.data.clients))
        return summarise(
            self.folder.config,
            self.completed.completion,
            self.history,
            loaded.headline,
            loaded.data_headline,
            privacy=guarantee and guarantee.describe(),
            objective=loaded.objective.name,
            data_notes=data_notes,
            synthetic_data=loaded.source.synthetic,
            trained_values=count_values(method.trained()),
            modalities=list(method.modalities),
            personal_model=setup.personal_model,
            templates=loaded.source.templates,
            subject=loaded.source.subject and asdict(loaded.source.subject),
            features=self.encoders.counts(),
            cut_texts=self.encoders.cut_texts(),
            probe=self.completed.describe_probe(),
            fingerprints=self._prints | {"dataset": loaded.splits.dataset},
            held_out={
                split: digest(sorted(row.id for row in getattr(loaded.splits, split)))
                for split in ("validation", "test")
            },
            models=self._models,
            machine=self.folder.processes.describe(),
        )
