"""Find a picture for a text in a pool of unlabelled ones, by a paired model's text-to-image search."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, WrapValidator
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.completion.borrower import Borrower, Borrowing
from fedmm.completion.generator import Fill, Gap, Generator, GeneratorContext, Job, Recipe
from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture, Row
from fedmm.data.sources.demo import drawn_pool
from fedmm.encoders.clip.paired import SCALE, PairedImages, PairedTexts, SharedBackbones, prompts_for
from fedmm.generators.copies import CopyDetector
from fedmm.generators.pool import pictures_in
from fedmm.options import Location, Share, one_or_several
from fedmm.utils.hashing import derive_seed, digest, rng_for

Pool = Annotated[
    Literal["demo-shapes"] | Location | tuple[Location, ...],
    Field(union_mode="left_to_right"),
    WrapValidator(one_or_several),
]
TEXT_WEIGHT = 0.5  # of a row's text in its query, beside the name of its class
SPREAD = 1.5  # a picture that scores this many logits lower is drawn e times less often
SHORTLIST = 64  # the best pictures for a query. It grows with the number of rows that share them
WORD = re.compile(r"[^\W\d_]{2}|[^\x00-\x7f]")  # names such as 0 and B have none
OTHER_THINGS = (  # what a picture may show if it shows none of the classes
    *("object", "animal", "bird", "insect", "plant", "flower", "person", "face", "meal", "vehicle"),
    *("building", "room", "landscape", "piece of furniture", "device", "tool", "garment", "document"),
)
SAME_THING = 0.97  # the cosine between a class's name and one of those, if they mean the same


class Search(Borrower):
    class Options(Generator.Options):
        pool: Pool = Field(description="A folder of unlabelled pictures, a list of them, or `demo-shapes`.")
        least_match: Share = Field(
            0.5, description="How sure the model must be that a picture suits the row."
        )

    options: Options
    fills, rejects = ("image",), True
    batch_size = 64

    def __init__(self, options: Options, context: GeneratorContext) -> None:
        super().__init__(options, context)
        self.has_names = all(WORD.search(name) for name in context.class_names) and bool(context.class_names)
        self._loaded = SharedBackbones()
        self._pool_features: Tensor | None = None
        self.keep_out(())

    def keep_out(self, pictures: Sequence[Picture]) -> None:
        self.kept_out = list({picture.digest: picture for picture in pictures}.values())
        self._kept_out_key = digest(sorted(picture.digest for picture in self.kept_out))
        self._copies: CopyDetector | None = None
        self._turns: dict[str, tuple[list[Row], str]] = {}  # by the id of the first of some peers
        self._chosen: dict[tuple[str, ...], dict[str, Fill]] = {}

    # The model and the pool are left alone until there is a gap, so other rows are predicted without them.

    @cached_property
    def towers(self) -> tuple[PairedImages, PairedTexts]:
        encoders = self.context.encoders
        source = encoders.paired_source()
        self.models = [source]
        places = encoders.cache_dir, encoders.processes
        return PairedImages(source, *places, loaded=self._loaded), PairedTexts(
            source, *places, loaded=self._loaded
        )

    @cached_property
    def pool(self) -> list[Picture]:
        named = self.options.pool
        if named == "demo-shapes":
            return drawn_pool()
        return pictures_in([named] if isinstance(named, Path) else named, f"{self.context.setting}.pool")

    @cached_property
    def _common_recipe(self) -> Recipe:
        return {
            "generator": "search",
            "model": self.towers[0].source.revision,
            "pool": digest([picture.digest for picture in self.pool]),
            "classes": digest(self.context.class_names),
            "least_match": self.options.least_match,
        }

    def plan(self, gap: Gap) -> Recipe:
        own = {"row": gap.row.id, "labels": gap.labels, "rows": self._taking_turns(gap)[1]}
        return {**self._common_recipe, "kept_out": self._kept_out_key, **own}

    def _taking_turns(self, gap: Gap) -> tuple[list[Row], str]:
        """The client's rows of the gap's class that need a picture too, and their digest."""
        if len(gap.labels) != 1:
            return [gap.row], digest(gap.row.texts[0])
        if gap.peers[0].id not in self._turns:
            rows = [row for row in gap.peers if not row.is_available("image")]
            rows.sort(key=lambda row: derive_seed("search", row.id))
            self._turns[gap.peers[0].id] = rows, digest([(row.id, row.texts[0]) for row in rows])
        return self._turns[gap.peers[0].id]

    def prepare(self, gaps: Sequence[Gap]) -> None:
        texts = self.towers[1]
        turns = {key: rows for rows, key in map(self._taking_turns, gaps)}
        texts.prepare(row.texts[0] for rows in turns.values() for row in rows)
        if self._copies is None:
            self._copies = CopyDetector(self.kept_out, self._features_of(self.kept_out))
        if self._pool_features is None:  # once, however many requests a service answers
            self._pool_features = self._features_of(self.pool)

    def foresee(self, gaps: Sequence[Gap]) -> Borrowing:
        images, texts = self.towers
        views = [View(picture) for picture in (*self.kept_out, *self.pool)]
        fills = [Fill(picture=picture) for picture in islice(cycle(self.pool), len(gaps))]
        return Borrowing({images: views, texts: [gap.row.texts[0] for gap in gaps]}, fills)

    @property
    def _features(self) -> Tensor:
        assert self._pool_features is not None, "`prepare` comes first"
        return self._pool_features

    def _features_of(self, pictures: Sequence[Picture]) -> Tensor:
        images = self.towers[0]
        images.prepare(map(View, pictures))
        found = [images.lookup(View(picture))[:1].cpu() for picture in pictures]
        features = normalize(torch.cat([torch.empty(0, images.width), *found]))
        images.forget()
        return features

    @cached_property
    def _names(self) -> Tensor:
        return self.towers[1].embed(prompts_for(self.context.class_names)).float()

    @cached_property
    def _other_things(self) -> Tensor:
        things = self.towers[1].embed(prompts_for(OTHER_THINGS)).float()
        return things[(things @ self._names.T).amax(1) < SAME_THING] if self.has_names else things

    def generate(self, jobs: Sequence[Job]) -> list[Fill]:
        fills = []
        for gap in (job.gap for job in jobs):
            rows = self._taking_turns(gap)[0]
            group = (rows[0].id, *gap.labels, str(len(rows)))
            if group not in self._chosen:
                self._chosen[group] = self._share_out(rows, gap)
            fills.append(self._chosen[group][gap.row.id])
        return fills

    def _share_out(self, rows: Sequence[Row], gap: Gap) -> dict[str, Fill]:
        """Each row draws among the pictures that suit it and that the fewest rows before it have taken."""
        taken, fills = Counter[int](), {}
        for row in rows:
            places, scores = self._suiting(row, gap, SHORTLIST + 2 * len(rows))
            # Gumbel noise makes the best of these a draw from their softmax, so clients choose differently.
            luck = [rng_for("search", row.id, self.pool[place].digest).gumbel() for place in places]
            drawn = dict(zip(places, (scores / SPREAD + torch.tensor(luck)).tolist(), strict=True))
            ranked = sorted(drawn, key=lambda place: (taken[place], -drawn[place]))
            best = next((place for place in ranked if not self._is_cropped_copy(place)), None)
            if best is None:
                fills[row.id] = Fill(flaw="no picture of the pool matches well enough")
            else:
                taken[best] += 1
                fills[row.id] = Fill(picture=self.pool[best], source=self.pool[best].name)
        return fills

    def _is_cropped_copy(self, place: int) -> bool:
        assert self._copies is not None, "`prepare` comes first"
        return self._copies.is_cropped_copy(self.pool[place], self._features[place])

    def _suiting(self, row: Row, gap: Gap, most: int) -> tuple[list[int], Tensor]:
        """The places in the pool of the best pictures that match the row well enough, and their logits."""
        text = normalize(self.towers[1].lookup(row.texts[0])[0].cpu(), dim=0)
        labels = [self.context.class_names.index(name) for name in gap.labels] if self.has_names else []
        query = (
            normalize(normalize(self._names[labels].sum(0), dim=0) + TEXT_WEIGHT * text, dim=0)
            if labels
            else text
        )
        logits = SCALE * self._features @ query
        places = self._best_that_are_no_copies(logits, most)
        if not len(places):
            return [], logits[places]
        features, logits = self._features[places], logits[places]

        other = SCALE * (features @ self._other_things.T).amax(1)
        if not self.has_names or (gap.is_training and not labels):
            match = (logits - other).sigmoid()
        else:
            chances = torch.cat([SCALE * features @ self._names.T, other[:, None]], 1).softmax(1)[:, :-1]
            match = chances[:, labels].sum(1) if labels else self._match_without_a_label(chances, logits)
        suits = match >= self.options.least_match
        return places[suits].tolist(), logits[suits]

    def _match_without_a_label(self, chances: Tensor, logits: Tensor) -> Tensor:
        """A text that fits pictures of many classes gets none: a wrong one misleads more than a gap."""
        by_class = (logits / SPREAD).softmax(0) @ chances
        return chances[:, by_class.argmax()].minimum(by_class.max())

    def _best_that_are_no_copies(self, logits: Tensor, most: int) -> Tensor:
        assert self._copies is not None, "`prepare` comes first"
        ranked = logits.argsort(descending=True, stable=True).tolist()
        fresh = (place for place in ranked if not self._copies.is_whole_copy(self.pool[place]))
        return torch.tensor(list(islice(fresh, most)), dtype=torch.long)

    def release(self) -> None:
        for tower in self.towers:
            tower.release()
