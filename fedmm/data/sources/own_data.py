"""What the sources for users' own data share: a template, and splits known by their names."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmm.data.sources.base import PLAIN_TEMPLATE, Source, template_sets
from fedmm.data.tables.reading import key_of
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few

ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class OwnData(Source):
    class Options(Source.Options):
        split: Literal["official", "random"] = Field("official", description="The data's own, if it has one.")
        template: str = Field(PLAIN_TEMPLATE, description="The hand-written prompt; {} is the class name.")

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
        if self.options.split == "random" or len(names) == 1:
            return dict.fromkeys(names)
        roles = {name: ROLES[name.lower()] for name in names if name.lower() in ROLES}
        if "train" not in roles.values():
            raise UserError(
                f"{where} has no labelled split named train, only {first_few(names, 6)}. "
                "Rename one, or set data.split=random to pool them."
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


def require_classes(names: list[str], where: object, remedy: str) -> None:
    if len(names) < 2:
        found = f"only the class '{names[0]}'" if names else "no class"
        raise UserError(f"{where} has {found}, and at least two are needed. {remedy}")


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the commonest of those that differ from it only in case or spaces."""
    spellings = defaultdict(list)
    for name, _ in Counter(names).most_common():
        spellings[key_of(name)].append(name)
    return {name: alike[0] for alike in spellings.values() for name in alike}
