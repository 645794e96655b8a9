"""What the sources for users' own data share: a template, and splits known by their names."""

from collections.abc import Collection, Iterable
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmm.data.sources.base import PLAIN_TEMPLATE, Source, template_sets
from fedmm.data.tables.advice import setting
from fedmm.data.tables.misread_labels import refuse_joined
from fedmm.data.tables.splitting_columns import ROLES, Unread, split_column
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few


class OwnData(Source):
    class Options(Source.Options):
        root: Any
        split: Literal["official", "random"] = Field("official", description="The data's own, if it has one.")
        exact_names: bool = Field(False, description="Take each label, site and group just as it is written.")
        template: str = Field(PLAIN_TEMPLATE, description="The hand-written prompt; {} is the class name.")
        rules: int = Field(
            2, ge=1, le=2, description="Which release's way to read and split; 1 is that of 0.1.0."
        )

        @field_validator("template")
        @classmethod
        def _has_one_place(cls, template: str) -> str:
            if "{}" not in template or template.count("{") + template.count("}") != 2:
                raise ValueError("put {} once, where the class name goes, and use no other braces")
            return template

        @model_validator(mode="after")
        def _fraction_needs_random_split(self) -> Self:
            return self  # only `settle_splits` knows whether the data has test rows of its own

    options: Options

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.templates = template_sets(options.template)

    def settle_splits(self, names: Iterable[str], where: object) -> dict[str, str | None]:
        """The role of each labelled split that is used. None stands for rows whose split is to be drawn."""
        names = sorted(set(names))
        is_whole = len(names) == 1 and ROLES.get(names[0].lower(), "train") == "train"
        if self.options.split == "random" or is_whole:
            return dict.fromkeys(names)
        roles = {name: ROLES[name.lower()] for name in names if name.lower() in ROLES}
        if "train" not in roles.values():
            raise UserError(
                f"{where} has no labelled split named train, only {first_few(names, 6)}. Label or mark some "
                "rows for training, or set data.split=random to pool all rows and draw a new split."
            )
        if others := [f"'{name}'" for name in names if name not in roles]:
            say(f"{where}: leaving out what is neither train, validation nor test: {first_few(others)}.")
        if set(roles.values()) == {"train"}:
            return dict.fromkeys(roles)
        if self.options.test_fraction:
            raise UserError(
                f"{where} has its own split, so data.test_fraction has no effect. "
                "Leave it out, or set data.split=random."
            )
        if "test" in roles.values():
            return dict(roles)
        say(f"{where} has no labelled test split, so its validation rows are the test rows.")
        return {name: "train" if role == "train" else "test" for name, role in roles.items()}

    def require_classes(self, names: list[str], remedy: str) -> None:
        if len(names) < (1 if self.options.class_names else 2):
            found = f"only the class '{names[0]}'" if names else "no class"
            raise UserError(f"{self.options.root} has {found}, and at least two are needed. {remedy}")

    @property
    def has_new_rules(self) -> bool:
        """A stored run goes on reading what it once read, in the same way."""
        return self.options.rules > 1 and not self.options.legacy

    def require_single_labels(self, names: Collection[str]) -> None:
        if self.has_new_rules and not self.options.exact_names:
            refuse_joined(self.options.root, names, self.options.class_names or ())

    def tell_of_unread(self, where: object, columns: Unread, is_drawn: bool) -> None:
        """`is_drawn` says that the data seems to have no split of its own."""
        if columns:
            say(f"{where}: columns that are not read: {first_few(map(repr, columns), 10)}. See data.columns.")
        if is_drawn and self.options.split != "random" and not self.has_new_rules:
            found = split_column(columns)
            if found:
                say(f"Warning: rows marked test in the column '{found.heading}' may be trained on.")


def question_about(
    where: object, role: str, heading: str, ignored: Collection[str], by: str = ""
) -> UserError:
    """For an unread column that may be the group or the split. `by` says who is to name it."""
    risk = {
        "group": f"{where} repeats values in its column '{heading}'. If they name a subject, such as a "
        "patient, its rows must not be on both sides of the split",
        "split": f"{where} marks test rows in its column '{heading}', it seems. They must not be trained on",
    }
    return UserError(
        f"{risk[role]}: {by or 'set'} {setting(f'data.columns.{role}', heading)}. "
        f"If the column means something else, set {setting('data.columns.ignore', [*ignored, heading])}."
    )


def tell_of_unused_sites(where: object, sites: Iterable[str | None]) -> None:
    if len(named := set(filter(None, sites))) > 1:
        say(
            f"{where}: the client column names {len(named):,} sites, but the rows are dealt out without "
            "regard to it. Set partition=column to make each site a client."
        )
