"""Filling an experiment's gaps: each row from what its own client holds, and no other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, SerializeAsAny, model_validator

from fedmm import registry
from fedmm.completion.agreement import AgreementSettings
from fedmm.completion.generator import Fill, Gap, Generator, GeneratorContext, Outcome
from fedmm.completion.store import FillStore
from fedmm.completion.work import make_missing, make_unstored
from fedmm.data.federated import FederatedData
from fedmm.data.rows import MODALITIES, Modality, Picture, Row
from fedmm.data.sources.base import Subject
from fedmm.encoders.catalog import Encoders
from fedmm.options import Choice, Section, build, one_of

GeneratorChoice = Annotated[SerializeAsAny[Choice], one_of("generator", "placeholder")]


class CompletionSettings(Section):
    image: GeneratorChoice = Choice(name="placeholder")
    text: GeneratorChoice = Choice(name="placeholder")
    stand_ins: bool = Field(
        True,
        description="In `gaussian` and `linear`, a paired encoder stands in for a class's rows.",
    )
    agreement: AgreementSettings = AgreementSettings()

    @model_validator(mode="after")
    def _generators_suit_their_modality(self) -> Self:
        for modality in MODALITIES:
            name = getattr(self, modality).name
            if modality not in registry.find("generator", name).fills:
                raise ValueError(
                    f"{name} cannot make {modality}s. Choose another completion.{modality}.name."
                )
        return self


def gaps_of(data: FederatedData) -> list[Gap]:
    gaps = []
    for rows in data.clients:
        by_label = defaultdict(list)
        for row in rows:
            by_label[row.label].append(row.unlabelled())
        for row in rows:
            if row.missing() and not row.is_record:  # whose gaps are masked
                names = [data.class_names[label] for label in row.all_labels]
                gaps.append(Gap(row.unlabelled(), data.label_of(row), by_label[row.label], names))
    return gaps + unowned_gaps([*data.validation, *data.test])


def unowned_gaps(rows: Iterable[Row]) -> list[Gap]:
    """Gaps in rows that belong to no client."""
    return [Gap(row.unlabelled()) for row in rows if row.missing() and not row.is_record]


class Filler:
    def __init__(
        self,
        settings: CompletionSettings,
        modalities: Sequence[Modality],
        subject: Subject | None,
        class_names: Sequence[str],
        encoders: Encoders,
    ) -> None:
        """Only `modalities`, those that the method reads, are filled. Rows are dropped for any gap.

        If the encoders have no cache, no fill is kept and the models stay loaded.
        """
        self.store, self.processes = encoders.cache_dir and FillStore(encoders.cache_dir), encoders.processes
        self.generators: dict[Modality, Generator] = {
            modality: build(
                "generator",
                getattr(settings, modality),
                GeneratorContext(modality, subject, encoders, class_names),
            )
            for modality in MODALITIES
            if modality in modalities or registry.find("generator", getattr(settings, modality).name).drops
        }
        self.at_work: set[Modality] = set()

    def keep_out(self, pictures: Sequence[Picture]) -> None:
        """No fill may be one of these, or a copy of one."""
        for generator in self.generators.values():
            generator.keep_out(pictures)

    def fill(self, gaps: Sequence[Gap]) -> dict[str, Outcome]:
        """The outcome for each gap, by its row's id."""
        # All is planned first: a wrong text model must not come to light after a night of images.
        plans = {
            modality: [(gap, generator.plan(gap)) for gap in gaps if gap.modality == modality]
            for modality, generator in self.generators.items()
        }
        outcomes: dict[str, Outcome] = {}
        for modality, planned in plans.items():
            outcomes |= {gap.row.id: plan for gap, plan in planned if isinstance(plan, Outcome)}
            if recipes := [(gap, plan) for gap, plan in planned if not isinstance(plan, Outcome)]:
                self.at_work.add(modality)
                outcomes |= self._make(self.generators[modality], recipes)
        return outcomes

    def preview(self, gaps: Sequence[Gap]) -> tuple[dict[str, Outcome], Counter[str]]:
        """The outcomes that need no work, and by modality the number of fills that are still to be made."""
        outcomes, unmade = {}, set()
        for modality, generator in self.generators.items():
            for gap in (gap for gap in gaps if gap.modality == modality):
                plan = generator.plan(gap)
                if isinstance(plan, Outcome):
                    outcomes[gap.row.id] = plan
                    continue
                entry = self.store.get(generator.key(plan)) if self.store else None
                if entry and entry.is_final(generator.retries):
                    outcomes[gap.row.id] = _outcome(generator, entry.fill, is_new=False)
                else:
                    unmade.add((modality, generator.key(plan)))
        return outcomes, Counter(modality for modality, _ in unmade)

    def _make(
        self, generator: Generator, recipes: Sequence[tuple[Gap, Mapping[str, Any]]]
    ) -> dict[str, Outcome]:
        keys = [generator.key(recipe) for _, recipe in recipes]
        orders = dict(zip(keys, recipes, strict=True))
        if self.store:
            entries, made = make_missing(generator, orders, self.store, self.processes)
        else:
            entries, made = make_unstored(generator, orders), set(keys)
        outcomes = {}
        for key, (gap, _) in zip(keys, recipes, strict=True):
            outcomes[gap.row.id] = _outcome(generator, entries[key].within(generator.retries), key in made)
        return outcomes


def _outcome(generator: Generator, fill: Fill, is_new: bool) -> Outcome:
    if fill.flaw:
        return Outcome("rejected" if generator.rejects else "failed", fill)
    return Outcome("generated" if is_new else "reused", fill)
