"""`fedmm contribute` and `fedmm combine`: a one-round federation in which each site sends one file."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError

from fedmm import registry
from fedmm.config.files import read_overrides
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.messages import Update
from fedmm.federation.rounds import run_rounds
from fedmm.federation.server import round_context
from fedmm.method import Method, RoundContext, Tensors, read_from
from fedmm.reporting.terminal import show_table
from fedmm.runs.folder import RunFolder
from fedmm.runs.protection import guarantee_for
from fedmm.runs.records import digest_tensors, read_results
from fedmm.sites.outcome import finish, results_of, server_of
from fedmm.sites.plan import Plan, differences
from fedmm.sites.site import Site, guard_small_classes, read_rows
from fedmm.sites.vetting import flaw_of_update
from fedmm.utils.console import say
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes
from fedmm.utils.storage import FORMAT, read_tensors, replacing, write_tensors

KIND = "contribution"


def _prepare(plan: Plan) -> tuple[Plan, Method, Encoders]:
    config = plan.config
    options, wanted = config.method.model_dump(), registry.find("method", config.method.name).in_one_exchange
    for key, value in wanted.items():
        if options[key] == type(config.method).model_fields[key].default != value:
            say(f"A file is one message, so method.{key} is {value}.")
            plan = plan.changed({"method": {key: value}})
    encoders = Encoders(config.encoders, config.cache_dir, Processes())
    method = plan.method(encoders)
    if method.takes_steps or method.exchanges > 1 or method.plan_rounds(2) > 1 or not method.trained():
        raise UserError(
            f"{config.method.name} cannot be fitted from one file a site. "
            "Set method=gaussian, or use fedmm invite."
        )
    return plan, method, encoders


def contribute(file: str, table: Path, out: Path, overrides: Sequence[str] = ()) -> None:
    plan, method, encoders = _prepare(Plan.read(file, overrides))
    config, typed = plan.config, read_overrides(overrides, tell=lambda _: None)
    _require_free(out)
    data = read_rows(plan, table, "", list(typed.get("data", {}).get("columns") or ()))
    guard_small_classes(plan, data)
    terms, rows = plan.terms(encoders), sorted(row.id for row in data.train)
    # Fresh noise on the same rows would spend the budget again.
    kept = config.cache_dir / "contributions" / f"v{FORMAT}" / digest(rows) / f"{digest(terms)}.safetensors"
    if config.privacy.is_local and kept.exists():
        say("These rows have been contributed under this plan before, so the file is the same as then.")
    else:
        if config.privacy.is_local and kept.parent.exists():
            say("Warning: these rows have a file for other settings. Sending both spends epsilon twice.")
        site = Site.of(
            plan, replace(data, validation=[], test=[]), 0, method, encoders, guarantee_for(config, method, 1)
        )
        update = site.client.fit(
            read_from(method, method.trained()), round_context(1, 1, config.optim, config.seed)
        )
        if update.diverged:
            raise UserError("The sums are not finite. Check the encoders, and encoders.precision.")
        about = {"kind": KIND, "terms": terms, "rows": update.rows}
        write_tensors(
            kept if config.privacy.is_local else out,
            update.sums,
            about | {"digest": _digest(update.sums, about)},
        )
    if config.privacy.is_local:
        with replacing(out) as draft:
            shutil.copyfile(kept, draft)
    _show(Contribution.read(out), plan, has_test_rows=bool(data.test))


def _digest(sums: Tensors, about: dict[str, object]) -> str:
    return digest(digest_tensors(sums), about["terms"], about["rows"])


@dataclass(frozen=True)
class Contribution:
    path: Path
    terms: dict[str, object]
    update: Update

    @classmethod
    def read(cls, path: Path) -> "Contribution":
        if not path.is_file():
            raise UserError(f"{path} is not a file. Give the files that fedmm contribute wrote.")
        try:
            sums, about = read_tensors(path)
            is_whole = about["kind"] == KIND and about["digest"] == _digest(sums, about)
            if is_whole and isinstance(about["terms"], dict) and isinstance(about["rows"], int):
                return cls(path, about["terms"], Update(0, about["rows"], {}, sums=sums))
        except (SafetensorError, KeyError):
            pass
        raise Damaged(f"{path} is damaged, or is not from fedmm contribute. Ask the site to send it again.")


def _require_free(out: Path) -> None:
    try:
        if out.exists():
            Contribution.read(out)
    except UserError:
        raise UserError(f"{out} exists, and is no contribution. Choose another --out.") from None


def _show(contribution: Contribution, plan: Plan, has_test_rows: bool) -> None:
    path, update, privacy = contribution.path, contribution.update, plan.config.privacy
    say(f"\n{path} ({path.stat().st_size / 1e6:,.2f} MB) holds the plan, and these sums over your rows:")
    shapes = [
        [name, " x ".join(f"{side:,}" for side in value.shape) or "1"] for name, value in update.sums.items()
    ]
    show_table([["Tensor", "Values"], *shapes])
    if privacy.is_local:
        say(f"All have noise, for ({privacy.epsilon:g}, {privacy.delta:g})-differential privacy of each row.")
    else:
        say("They have no noise, and tell whoever gets them each class's number of rows and mean features.")
    say("It holds no picture, text or file name.")
    if has_test_rows:
        say(
            "Give fedmm evaluate the same table and data settings, and it scores the rows that were held out."
        )
    else:
        say("All rows were used. To keep some for scoring, mark them test, or give the plan a test_fraction.")


@dataclass
class Files:
    """The runtime whose messages have all arrived. No site is there to be scored."""

    updates: Sequence[Update]
    processes: Processes

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        return (replace(self.updates[number], client=number) for number in clients)

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        return Statistics()


def combine(file: str, paths: Sequence[Path], out: Path, overrides: Sequence[str] = ()) -> None:
    plan, method, encoders = _prepare(Plan.read(file, overrides))
    plan = plan.changed({"output": str(out), "federation": {"clients": max(1, len(paths))}})
    updates, config = _accepted(paths, plan, method, encoders), plan.config
    _require_replaceable(config.output, plan)
    guarantee = guarantee_for(config, method, len(paths))
    server = server_of(plan, method, encoders, len(paths), guarantee)
    history = list(run_rounds(server, Files(updates, encoders.processes)))
    stems = [path.stem for path in paths]
    federation = {"by": "files", "sites": stems if len({*stems}) == len(stems) else [*map(str, paths)]}
    rows = None if guarantee else sum(update.rows for update in updates)
    results = results_of(plan, method, encoders, history, guarantee, federation, rows)
    results["data_notes"] = [
        f"Warning: no site has {each}s, so the model cannot read one."
        for each in plan.modalities
        if not any(name.startswith(f"{each}/") for update in updates for name in update.sums)
    ]

    # It is made aside, so that an earlier combination stays whole until this one is.
    config.output.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=config.output, prefix=".") as aside:
        folder = RunFolder(config, encoders.processes, Path(aside))
        folder.write_setup(None)
        folder.save_round(history[0], server.state, {})
        finish(folder, server.state, results, shown_at=config.output)
        for each in (folder.settings, folder.rounds, folder.page, folder.model, folder.results):
            each.replace(config.output / each.name)


def _accepted(paths: Sequence[Path], plan: Plan, method: Method, encoders: Encoders) -> list[Update]:
    if not paths:
        raise UserError("Give the files that the sites made with fedmm contribute.")
    config, terms, seen = plan.config, plan.terms(encoders), dict[str, Path]()
    context, updates = replace(round_context(1, 1, config.optim, config.seed), client=0), []
    for each in map(Contribution.read, paths):
        if other := differences(terms, each.terms):
            raise UserError(
                f"{each.path} was made for another plan or encoder: {other}. Ask the site for a new file."
            )
        if flaw := flaw_of_update(each.update, method, {}, context, config.privacy.is_local):
            raise Damaged(f"{each.path} {flaw}. Ask the site for a new file.")
        if (content := digest_tensors(each.update.sums)) in seen:
            raise UserError(
                f"{each.path} repeats {seen[content]}, so its rows would count twice. Give it once."
            )
        seen[content] = each.path
        updates.append(each.update)
    return updates


def _require_replaceable(out: Path, plan: Plan) -> None:
    if out.is_file():
        raise UserError(f"--out is {out}, which is a file. Choose a folder.")
    if not any(
        (out / name).exists() for name in ("results.json", "config.yaml", "model.safetensors", "report.html")
    ):
        return
    try:
        earlier = read_results(out)
    except (OSError, UserError):
        earlier = {}
    if (earlier.get("federation") or {}).get("by") != "files":
        raise UserError(f"{out} holds something that fedmm combine did not make. Choose another --out.")
    if plan.config.privacy.is_on and not plan.config.privacy.is_local:
        raise UserError(
            f"{out} holds a model with the server's noise, and another from the same rows would spend "
            "epsilon again. If nobody has seen that model, delete it first."
        )
