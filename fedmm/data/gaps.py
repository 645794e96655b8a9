"""Simulated missing modalities."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import floor
from typing import Any, Self

from pydantic import Field, NonNegativeInt, ValidationError, field_validator, model_validator

from fedmm.data.rows import MODALITIES, OTHER, Modality, Row
from fedmm.data.tables.cells import key_of
from fedmm.options import Section, Share
from fedmm.utils.errors import UserError, suggestion
from fedmm.utils.hashing import derive_seed, rng_for


class Missing(Section):
    ratio: Share = Field(0.0, description="Share of training rows that lose one modality.")
    image_share: Share = Field(0.5, description="Share of those that lose the image, not the text.")
    test_ratio: Share = Field(0.0, description="As `ratio`, for validation and test rows.")
    test_image_share: Share | None = Field(None, description="For those rows; `image_share` if unset.")
    client_ratios: tuple[Share, ...] = Field((), description="In place of `ratio`; dealt to clients in turn.")
    image_only_clients: NonNegativeInt = Field(0, description="How many clients lose every text.")
    text_only_clients: NonNegativeInt = Field(0, description="How many clients lose every image.")
    classes_without_image: Share | tuple[str, ...] = Field(
        0.0,
        description="Classes that keep images only in test rows: a share of them, or their names.",
    )
    classes_without_text: Share | tuple[str, ...] = Field(0.0, description="The same for texts.")
    dropout: Share = Field(
        0.0, description="Chance that a row with both has one masked in an epoch; 0.5 for FedMVP."
    )

    @field_validator("classes_without_image", "classes_without_text", mode="wrap")
    @classmethod
    def _one_message_for_both_forms(cls, given: Any, validate: Any) -> Any:
        try:
            return validate([str(name) for name in given] if isinstance(given, list) else given) or 0.0
        except ValidationError:
            raise ValueError(f"give a share from 0 to 1, or a list of names, not {given!r}") from None

    @model_validator(mode="after")
    def _one_kind_of_ratio(self) -> Self:
        if self.ratio and self.client_ratios:
            raise ValueError("client_ratios takes the place of ratio. Set missing.ratio=0, or leave it out.")
        return self


def choose_lacking(class_names: Sequence[str], missing: Missing, seed: int) -> dict[Modality, set[int]]:
    """The classes that lose each modality. A share is rounded to the nearest number of classes."""
    asked: dict[Modality, float | tuple[str, ...]] = {
        "image": missing.classes_without_image,
        "text": missing.classes_without_text,
    }
    lacking = {modality: _named(own, class_names, modality) for modality, own in asked.items()}
    # One kind is taken from each end of the line, so that neither share moves the other's classes.
    line = rng_for(seed, "classes without a modality").permutation(len(class_names)).tolist()
    for (modality, share), order in zip(asked.items(), (line, line[::-1]), strict=True):
        if isinstance(share, float) and share:
            named = lacking[OTHER[modality]] if isinstance(asked[OTHER[modality]], tuple) else set()
            free_first = sorted(order, key=named.__contains__)
            lacking[modality] = set(free_first[: max(1, floor(share * len(line) + 0.5))])
    if both := lacking["image"] & lacking["text"]:
        raise UserError(
            f"{len(both):,} class(es) would lose their images and their texts, such as "
            f"{class_names[min(both)]}. Lower missing.classes_without_image or classes_without_text."
        )
    return lacking


def _named(asked: float | tuple[str, ...], class_names: Sequence[str], modality: Modality) -> set[int]:
    labels = {key_of(name): label for label, name in enumerate(class_names)}
    names = asked if isinstance(asked, tuple) else ()
    for name in names:
        if key_of(name) not in labels:
            raise UserError(
                f"missing.classes_without_{modality} names '{name}', which is no class. "
                f"{suggestion(name, class_names)}"
            )
    return {class_names.index(name) if name in class_names else labels[key_of(name)] for name in names}


def open_class_gaps(rows: Sequence[Row], lacking: Mapping[Modality, set[int]]) -> list[Row]:
    """A row that is left with nothing is left out."""
    for modality, labels in lacking.items():
        if labels:
            rows = [row.without(modality) if labels.intersection(row.all_labels) else row for row in rows]
    return [row for row in rows if not row.is_empty]


def classes_without(rows: Sequence[Row]) -> dict[Modality, list[int]]:
    """For each modality that some of these rows came with, their classes of which no row did."""
    labels = {label for row in rows for label in row.all_labels}
    lacking = {}
    for modality in MODALITIES:
        having = {label for row in rows if row.is_observed(modality) for label in row.all_labels}
        if having and having != labels:
            lacking[modality] = sorted(labels - having)
    return lacking


def open_client_gaps(clients: Sequence[Sequence[Row]], missing: Missing, seed: int) -> list[list[Row]]:
    """Each client's rows with their gaps. `ratio` is drawn over all rows, so it ignores the partition."""
    single, ratios = missing.image_only_clients + missing.text_only_clients, missing.client_ratios
    if max(single, len(ratios)) > len(clients):
        setting = "client_ratios" if len(ratios) > single else "image_only_clients and text_only_clients"
        raise UserError(
            f"missing.{setting} describe {max(single, len(ratios))} clients, but there are {len(clients)}. "
            "Describe fewer, or raise federation.clients."
        )
    rules = {
        number: (ratios[number % len(ratios)], missing.image_share)
        for number in range(len(clients))
        if ratios
    }
    # One kind is taken from each end of the line, so that neither count moves the other kind's clients.
    line = rng_for(seed, "single-modality clients").permutation(len(clients)).tolist()
    rules |= dict.fromkeys(line[: missing.image_only_clients], (1.0, 0.0))
    rules |= dict.fromkeys(line[::-1][: missing.text_only_clients], (1.0, 1.0))

    pooled = open_gaps([row for rows in clients for row in rows], missing.ratio, missing.image_share, seed)
    by_id = {row.id: row for row in pooled}
    return [
        open_gaps(rows, *rules[number], seed) if number in rules else [by_id[row.id] for row in rows]
        for number, rows in enumerate(clients)
    ]


def open_test_gaps(rows: Sequence[Row], missing: Missing, seed: int) -> list[Row]:
    image_share = missing.image_share if missing.test_image_share is None else missing.test_image_share
    return open_gaps(rows, missing.test_ratio, image_share, seed)


def open_gaps(rows: Sequence[Row], ratio: float, image_share: float, seed: int) -> list[Row]:
    """Of n complete rows, m = floor(ratio n) get a gap: floor(image_share m) in the image.

    A row's place in line and the modality it loses do not depend on the ratio, so the gaps at a higher
    ratio include those at a lower one. Labels play no part.
    """
    line = sorted((row.id for row in rows if not row.gaps()), key=lambda id_: derive_seed(seed, "gaps", id_))
    share = Fraction(str(image_share))  # as typed: in binary, 0.29 * 100 falls short of 29
    losses: dict[str, Modality] = {
        row_id: "image" if floor(share * (place + 1)) > floor(share * place) else "text"
        for place, row_id in enumerate(line[: floor(Fraction(str(ratio)) * len(line))])
    }
    return [row.without(losses[row.id]) if row.id in losses else row for row in rows]


def count_fills(rows: Sequence[Row]) -> dict[str, int]:
    return {each: sum(each in row.imputed for row in rows) for each in MODALITIES}


def count_gaps(rows: Sequence[Row]) -> dict[str, int]:
    """A record that lacks several inputs counts under each."""
    counts = {"complete": 0} | {f"no_{name}": 0 for name in (rows[0].inputs if rows else MODALITIES)}
    for row in rows:
        gaps = row.gaps()
        counts["complete"] += not gaps
        for name in gaps if row.is_record else gaps[:1]:
            counts[f"no_{name}"] += 1
    return counts
