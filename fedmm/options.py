"""What all settings are made of: strict sections, and sections that choose a part by name."""

import os
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from string import Formatter
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from fedmm import registry
from fedmm.utils import limits
from fedmm.utils.errors import suggestion

Share = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[int, Field(gt=0, le=limits.WIDTH)]
Repeats = Annotated[int, Field(gt=0, le=limits.REPEATS)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)
    removed: ClassVar[dict[str, str]] = {}  # keys that it no longer has, each with what to do instead

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, remedy in cls.removed.items():
            if key in given:
                raise ValueError(f"{key} has been removed. {remedy}")
        if unknown := [str(key) for key in given if key not in cls.model_fields]:
            raise ValueError(" ".join(f"unknown key '{key}'. {cls._advice(key)}" for key in unknown))
        # A heading whose lines are all commented out reads as null.
        return {key: value for key, value in given.items() if value is not None or not cls._keys_under(key)}

    @classmethod
    def _keys_under(cls, key: str) -> dict[str, Any]:
        return getattr(cls.model_fields[key].annotation, "model_fields", {})

    @classmethod
    def _advice(cls, key: str) -> str:
        for parent in cls.model_fields:
            if key in cls._keys_under(parent):
                return f"Did you mean '{parent}.{key}'?"
        return suggestion(key, cls.model_fields)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_stray_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        # YAML reads yes, no, on and off as booleans, which would pass for 1 and 0.
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("this is not a yes-or-no setting")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _read_null_as_the_word(cls, value: Any, info: ValidationInfo) -> Any:
        # An override reads "none" as null before it is known which part, and so which setting, it is for.
        if value is not None:
            return value
        choices = _choices(cls.model_fields[str(info.field_name)].annotation)
        return "none" if "none" in choices and None not in choices else None


def _choices(annotation: Any) -> list[Any]:
    """The values that a type spells out."""
    if annotation is type(None):
        return [None]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [each.value for each in annotation]
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return [choice for each in get_args(annotation) for choice in _choices(each)]
    return []


class Choice(Section):
    """A section that names a part and holds that part's options."""

    name: str


class Part:
    """Something pluggable. It declares its settings in a nested `Options`."""

    class Options(Choice):
        pass

    def __init__(self, options: Any) -> None:
        """`options` is its section of the settings, as an instance of its `Options`."""
        self.options = options


def as_section(given: Any) -> Any:
    """`method: fedmvp` is short for `method: {name: fedmvp}`."""
    return {"name": given} if isinstance(given, str) else given


def one_of(kind: str, default: str) -> BeforeValidator:
    """Validate a section with the options of the part that it names."""

    def validate(given: Any) -> Choice:
        section = given.model_dump() if isinstance(given, Choice) else as_section(given)
        if not isinstance(section, dict):
            raise ValueError(f"expected a {kind}'s name, or a section with a name and options")
        section = {"name": default, **section}
        if section["name"] is None:
            raise ValueError(f"no {kind} is named. Set the name, to one of those that fedmm list shows.")
        options: Choice = registry.find(kind, str(section["name"])).Options.model_validate(section)
        return options

    return BeforeValidator(validate)


def build(kind: str, options: Choice, *arguments: Any) -> Any:
    return registry.find(kind, options.name)(options, *arguments)


def template_fields(template: str, allowed: list[str]) -> set[str]:
    """The `{fields}` that a template uses, all of which must be allowed."""
    used = {field for _, field, _, _ in Formatter().parse(template) if field is not None}
    if used - set(allowed):
        field = min(used - set(allowed))
        raise ValueError(f"{{{field}}} cannot be used in this template. {suggestion(field, allowed)}")
    template.format(**dict.fromkeys(used, ""))  # a bad format specification fails now, not overnight
    return used


def _absolute(path: Path) -> Path:
    try:
        whole = path.expanduser().resolve()
        str(whole).encode()
    except UnicodeError:
        raise ValueError(f"the path {str(whole)!r} is not UTF-8. Rename it") from None
    except RuntimeError:  # an unknown ~user, or links in a loop
        raise ValueError(f"{str(path)!r} leads nowhere") from None
    return whole


def _model_name(name: str) -> str:
    return str(_absolute(Path(name))) if os.path.isdir(os.path.expanduser(name)) else name  # noqa: PTH111, PTH112


def one_or_several(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """For a setting that takes one value or a list. A list of one is that value, and so means the same."""
    if isinstance(given, list | tuple):
        if not 0 < len(given) <= limits.LISTED:
            raise ValueError(f"list from 1 to {limits.LISTED}, not {len(given)}")
        given = given[0] if len(given) == 1 else given
    try:
        value = validate(given)
    except ValidationError as error:  # it has a message for each of the two forms
        causes = [str(each["ctx"]["error"]) for each in error.errors() if each["type"] == "value_error"]
        raise ValueError(causes[0] if causes else f"give one name or a list, not {given!r:.200}") from None
    if isinstance(value, tuple) and len(set(value)) < len(value):
        raise ValueError("the list names the same one twice")
    return value


def entries_of(key: str, value: Any) -> dict[str, Any]:
    """The values of such a setting, each under a key of its own: `key`, `key[1]`, `key[2]` and so on."""
    values: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    return {f"{key}[{place}]" if place else key: each for place, each in enumerate(values)}


def setting_of(entry: str) -> str:
    """The key of the setting that has this entry."""
    return entry.partition("[")[0]


# Absolute, so that a run's config.yaml repeats it from any directory.
Location = Annotated[Path, AfterValidator(_absolute)]
ModelName = Annotated[str, Field(min_length=1), AfterValidator(_model_name)]
ModelNames = Annotated[ModelName | tuple[ModelName, ...], WrapValidator(one_or_several)]
