"""From a dataset's table to its training, validation and test rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fedmm.data.classes import classes_of
from fedmm.data.dataset_table import UNUSED, class_names_of, texts_of
from fedmm.data.fields import Fields, learned_from, with_known_values
from fedmm.data.holding_out import hold_out
from fedmm.data.images.checking import require_readable
from fedmm.data.objectives import stratified
from fedmm.data.rows import Inputs, Picture, Row, pictures_of
from fedmm.data.sources.base import Contents, Source
from fedmm.data.units import Unit, units_of, units_with_copies
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import derive_seed, digest

DEFAULT_TEST_FRACTION = 0.2


@dataclass(frozen=True)
class Splits:
    class_names: list[str]
    train: list[Row]
    validation: list[Row]
    test: list[Row]
    shots_per_client: int | None = None  # if set, `train` is to be dealt evenly, class by class
    dataset: str = ""  # a digest of the rows' names, labels and texts, before any seed has drawn from them
    has_text: bool = True
    is_multi_label: bool = False
    fields: Fields = field(default_factory=dict)
    knows_copies: bool = False  # whether each client is to look for copies among its rows

    @property
    def inputs(self) -> Inputs:
        return self.train[0].inputs

    @property
    def pictures(self) -> list[Picture]:
        return pictures_of([*self.train, *self.validation, *self.test])


def load_splits(source: Source, seed: int, clients: int = 1, by_site: bool = False) -> Splits:
    options, contents = source.options, source.contents(by_site)
    table, has_text, share = contents.table, contents.has_text, contents.test_fraction
    class_names, label_of = classes_of(class_names_of(table), options)
    ids, labels, sets, splits, domains = (
        table.data.column(name).to_pylist() for name in ("id", "label", "labels", "split", "domain")
    )
    is_multi_label = any(own is not None for own in sets)
    labels = (
        [[one] if own is None else own for one, own in zip(labels, sets, strict=True)]
        if is_multi_label
        else labels
    )
    # Gaps, fills and random draws all go by id, so twins would get each other's.
    number_of = {row_id: number for number, row_id in enumerate(ids)}
    if len(number_of) < len(ids):
        twins = [row_id for row_id, count in Counter(ids).items() if count > 1]
        raise UserError(f"Several rows are named {first_few(twins)}. Give every picture its own file name.")

    # These rows are bare. Only those that are kept get their pictures and texts.
    listed: dict[str | None, list[Row]] = defaultdict(list)
    for row_id, label, split, domain in zip(ids, labels, splits, domains, strict=True):
        if is_multi_label:
            if (kept := {label_of[each] for each in label if each in label_of}) or not label:
                listed[split].append(Row(row_id, 0, domain=domain, labels=tuple(sorted(kept))))
        elif label in label_of:
            listed[split].append(Row(row_id, label_of[label], domain=domain))
    if unknown := listed.keys() - {None, "train", "validation", "test", UNUSED}:
        raise UserError(
            f"{options.name} puts rows in the split '{unknown.pop()}'. Give train, validation, test or None."
        )
    rules = getattr(options, "rules", 1)  # only users' own data has later ones
    rows = _Rows(contents, number_of, options.legacy, rules)
    train, test = rows.divide(listed[None], share or DEFAULT_TEST_FRACTION, seed, "test")
    train, validation, test = listed["train"] + train, listed["validation"], listed["test"] + test
    if options.val_fraction:
        train, taken = rows.divide(train, options.val_fraction, seed, "validation")
        validation = validation + taken
        if not taken:
            raise UserError(f"data.val_fraction takes no row from {len(train)} training rows. Raise it.")
    if not train or not test:
        raise UserError(
            f"The split leaves {len(train)} training and {len(test)} test rows. "
            "Choose another data.split or data.test_fraction, or more classes or groups."
        )
    if is_multi_label:
        train, validation, test = (stratified(each, by=train) for each in (train, validation, test))
    if is_multi_label and options.shots_per_client:
        raise UserError("data.shots_per_client needs one label a row. Use data.shots instead.")
    if options.shots and is_multi_label:  # a common label may be no row's rarest
        train, _ = _draw_from_classes(_by_domain(train), options.shots, class_names, seed)
    elif options.shots:
        train = _keep_shots(train, options.shots, class_names, seed, source.keeps_short_classes)
    if options.shots_per_client:
        train = _keep_shots_per_client(train, options.shots_per_client, clients, class_names, seed)
    if options.val_shots is not None:
        validation, _ = _draw_from_classes(_by_domain(validation), options.val_shots, class_names, seed)
    rows.read([*train, *validation, *test])  # together, so that all bad pictures are listed at once
    train, validation, test = map(rows.read, (train, validation, test))
    names = [name for name, kind in train[0].inputs.items() if kind == "field"]
    fields = learned_from(train, names, getattr(options, "field_values", None) or {})
    train, validation, test = (
        with_known_values(own, fields, tells=own is train) for own in (train, validation, test)
    )
    grouping = ["grouped"] if rows.are_grouped else []
    dataset = digest(class_names, ids, labels, texts_of(table).to_pylist(), *grouping)
    return Splits(
        class_names,
        train,
        validation,
        test,
        options.shots_per_client,
        dataset,
        has_text,
        is_multi_label,
        fields,
        rows.knows_copies,
    )


class _Rows:
    """Gives bare rows their pictures and texts, and checks each picture once."""

    def __init__(self, contents: Contents, numbers: dict[str, int], legacy: bool, rules: int) -> None:
        self.contents, self.table, self.numbers, self.legacy = contents, contents.table, numbers, legacy
        self.rules, self.knows_copies = rules, rules > 1 and not legacy
        self.are_grouped = False  # whether a split has kept some together
        self._full: dict[str, Row] = {}

    def read(self, bare: Sequence[Row]) -> list[Row]:
        if new := [row for row in bare if row.id not in self._full]:
            full = [
                row.read_by(self.rules) for row in self.contents.rows([self.numbers[row.id] for row in new])
            ]
            require_readable(pictures_of(full))
            self._full |= {row.id: row for row in full}
        return [replace(self._full[row.id], label=row.label, labels=row.labels) for row in bare]

    def divide(self, rows: list[Row], share: float, seed: int, purpose: str) -> tuple[list[Row], list[Row]]:
        """Those that are kept, and those that are held out."""
        rows = stratified(rows, by=rows)
        for units in self._ways_to_join(rows):
            if held := hold_out(units, share, seed, purpose):
                self.are_grouped |= len(units) < len(rows)
                break
        return [row for row in rows if row.id not in held], [row for row in rows if row.id in held]

    def _ways_to_join(self, rows: list[Row]) -> Iterator[list[Unit]]:
        """A later one is for classes that each have but one text or picture, of which the run then warns."""
        has_groups = self.table.data.column("group").null_count < len(self.table)
        if self.knows_copies:
            yield units_with_copies(self.read(rows))
            yield units_with_copies(self.read(rows), by_texts=False)
        if has_groups or not self.legacy:
            yield units_of(self.read(rows))
        if not has_groups:
            yield [[row] for row in rows]


def _keep_shots(rows: list[Row], shots: int, names: list[str], seed: int, lenient: bool) -> list[Row]:
    kept, short = _draw_from_classes(_by_domain(rows), shots, names, seed)
    # A class that one domain lacks altogether is no reason to refuse every number of shots.
    refused = [] if lenient else [each for each in short if each.rows or each.domain is None]
    if refused:
        raise UserError(_too_few(f"data.shots is {shots}", refused, 1))
    if short:
        say(
            f"Some classes have fewer than {shots} training rows and keep what they have: {first_few(short)}."
        )
    return kept


def _keep_shots_per_client(
    rows: list[Row], shots: int, clients: int, names: list[str], seed: int
) -> list[Row]:
    pools = _by_domain(rows)
    if clients % len(pools):  # then clients cannot be tied to domains
        pools = {None: rows}
    takers = clients // len(pools)
    kept, short = _draw_from_classes(pools, shots * takers, names, seed)
    if short:
        request = f"data.shots_per_client is {shots}, so {takers} clients need {shots * takers} rows a class"
        raise UserError(_too_few(request, short, takers))
    return kept


@dataclass(frozen=True)
class _ShortClass:
    name: str
    domain: str | None
    rows: int

    def __str__(self) -> str:
        return f"{self.name} ({self.rows} in {self.domain})" if self.domain else f"{self.name} ({self.rows})"


def _draw_from_classes(
    pools: dict[str | None, list[Row]], count: int, names: list[str], seed: int
) -> tuple[list[Row], list[_ShortClass]]:
    """Up to `count` rows of each class from each pool, and the classes that have fewer."""
    kept, short = [], []
    for domain, rows in pools.items():
        by_label = _shuffled_by_label(rows, seed, "shots")
        drawn = {row.id for members in by_label.values() for row in members[:count]}
        kept += [row for row in rows if row.id in drawn]
        short += [_ShortClass(name, domain, len(by_label[label])) for label, name in enumerate(names)]
    return kept, [each for each in short if each.rows < count]


def _too_few(request: str, short: list[_ShortClass], takers: int) -> str:
    most = min(each.rows for each in short) // takers
    remedy = f"Lower it to {most}, or leave it out" if most else "Leave it out, or add rows"
    fewer_clients = " Fewer federation.clients need fewer rows." if takers > 1 else ""
    return (
        f"{request}, but some classes have fewer training rows: {first_few(short)}. {remedy}.{fewer_clients}"
    )


def _by_domain(rows: Sequence[Row]) -> dict[str | None, list[Row]]:
    by_domain = defaultdict(list)
    for row in rows:
        by_domain[row.domain].append(row)
    return by_domain


def _shuffled_by_label(rows: Sequence[Row], seed: int, purpose: str) -> dict[int, list[Row]]:
    by_label = defaultdict(list)
    for row in sorted(rows, key=lambda row: derive_seed(seed, purpose, row.id)):
        by_label[row.label].append(row)
    return by_label
