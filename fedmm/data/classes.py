"""Which of a dataset's classes a run has, and by what names."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fedmm.data.sources.base import Source
from fedmm.data.tables.cells import key_of
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few, suggestion


def classes_of(names: list[str], options: Source.Options) -> tuple[list[str], dict[int, int]]:
    """The run's class names, and its label for each of the dataset's that it keeps."""
    if (options.classes or 0) > len(names):
        raise UserError(f"data.classes is {options.classes}, but the dataset has {len(names)}. Lower it.")
    kept = dict(enumerate(names[: options.classes]))
    if options.only:
        wanted = {label for name in options.only for label in _labels_named(name, kept)}
        kept = {label: name for label, name in kept.items() if label in wanted}
    if options.class_names:
        return _as_declared(kept, options.class_names)
    if shared := [f"'{name}'" for name, uses in Counter(map(str.lower, kept.values())).items() if uses > 1]:
        say(f"Warning: several classes share a name, so no prompt can tell them apart: {first_few(shared)}.")
    return list(kept.values()), {old: new for new, old in enumerate(kept)}


def _key(name: str) -> str:
    """Folders' underscores have become spaces."""
    return key_of(name.replace("_", " "))


def _labels_named(wanted: str, names: Mapping[int, str]) -> list[int]:
    for key in (str.lower, _key):
        if labels := [label for label, name in names.items() if key(name) == key(wanted)]:
            return labels
    choices = {name.lower() for name in names.values()}
    raise UserError(
        f"data.only names '{wanted.lower()}', which is not a class. {suggestion(wanted, choices)}"
    )


def names_as_declared(found: Mapping[int, str], renamed: Mapping[str, str]) -> dict[int, str | None]:
    similar = {_key(old): new for old, new in renamed.items()}
    return {label: renamed.get(name) or similar.get(_key(name)) for label, name in found.items()}


def _as_declared(
    found: Mapping[int, str], declared: Sequence[str] | Mapping[str, str]
) -> tuple[list[str], dict[int, int]]:
    renamed = dict(declared) if isinstance(declared, Mapping) else {name: name for name in declared}
    labels = {name: label for label, name in enumerate(dict.fromkeys(renamed.values()))}
    names = names_as_declared(found, renamed)
    if others := [f"'{found[label]}'" for label, name in names.items() if name is None]:
        raise UserError(
            f"The data has labels that data.class_names lacks: {first_few(others, 10)}. Add them."
        )
    if len(labels) < 2:
        raise UserError("data.class_names must name at least two classes.")
    return list(labels), {label: labels[str(name)] for label, name in names.items()}
