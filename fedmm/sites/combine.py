"""`fedmm combine`: one model from the sites' files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fedmm.assembly.participants import RealSites
from fedmm.config.schema import Config
from fedmm.config.trust import Trust, no_code
from fedmm.data.leaks import Note
from fedmm.encoders.catalog import Encoders
from fedmm.experiment import fit
from fedmm.federation.messages import Update, with_zeros
from fedmm.federation.server import round_context
from fedmm.method import BaseMethod
from fedmm.method.tensors import read_from
from fedmm.reporting import terminal
from fedmm.runs.folder import RunFolder
from fedmm.runs.opening import digest_tensors, read_results
from fedmm.runs.outputs import Output
from fedmm.runs.results import Federation
from fedmm.runtimes.files import Files
from fedmm.runtimes.vetting import flaw_of_update
from fedmm.sites.contributions import Contribution, in_one_exchange, method_for_files
from fedmm.sites.plan import MODELS, OWN, SEVERAL_LABELS, Plan, differences, is_under
from fedmm.sites.server import server_of
from fedmm.task import Task
from fedmm.utils.errors import Damaged, UserError, first_few
from fedmm.utils.processes import Processes


def combine(
    file: str, paths: Sequence[Path], out: Path, overrides: Sequence[str] = (), trust: Trust = no_code
) -> None:
    plan = Plan.read(file, overrides, trust)
    if not paths:
        raise UserError("Give the files that the sites made with fedmm contribute.")
    contributions = [Contribution.read(path) for path in paths]
    if all(each.is_migrated for each in contributions):  # the plan then means what it meant in format 1
        plan = Plan.read(file, overrides, trust, contributions[0].terms)
    plan = in_one_exchange(plan).changed({"output": str(out), "federation": {"clients": len(paths)}})
    config, processes = plan.config, Processes()
    has_label_lists = all(each.terms.get(SEVERAL_LABELS) is True for each in contributions)
    task = plan.task(Encoders(config.encoders, config.cache_dir, processes), has_label_lists)
    method = method_for_files(plan, task)
    updates = _accepted(paths, contributions, plan, task, method)

    stems = [path.stem for path in paths]
    sites = stems if len(set(stems)) == len(stems) else [str(path) for path in paths]
    runtime = Files(dict(zip(sites, updates, strict=True)), config.privacy.is_on)
    participants = RealSites(Federation(by="files", sites=sites), {}, task.encoders, _unread(task, updates))

    written = RunFolder(config, processes).output.contents
    output = Output(config.output, "--out", lambda: _objection(config, task), written)
    # It is made aside, so that an earlier combination stays whole until this one is.
    with output.claimed(), TemporaryDirectory(dir=config.output, prefix=".") as aside:
        folder = RunFolder(config, processes, Path(aside))
        results = fit(server_of(config, task, method, len(paths)), runtime, folder, participants)
        for each in (folder.settings, folder.rounds, folder.page, folder.model, folder.results):
            each.replace(config.output / each.name)
    terminal.show_results(results, config.output)


def _accepted(
    paths: Sequence[Path], contributions: Sequence[Contribution], plan: Plan, task: Task, method: BaseMethod
) -> list[Update]:
    config, terms, seen = plan.config, plan.terms(task), dict[str, Path]()
    context, updates = replace(round_context(1, 1, config.optim, config.seed), client=0), []
    model = read_from(method, method.trained())
    for path, each in zip(paths, contributions, strict=True):
        if other := differences(terms, each.terms):
            raise UserError(
                f"{path} was made for another plan or encoder: {other}. Ask the site for a new file."
            )
        flaw = flaw_of_update(each.update, method, model, context, config.privacy.is_local)
        if flaw:
            raise Damaged(f"{path} {flaw}. Ask the site for a new file.")
        sums = with_zeros(each.update.sums, method.sum_shapes(model, context))
        content = digest_tensors(sums)
        if content in seen:
            raise UserError(f"{path} repeats {seen[content]}, so its rows would count twice. Give it once.")
        seen[content] = path
        updates.append(replace(each.update, sums=sums))
    return updates


def _unread(task: Task, updates: Sequence[Update]) -> list[Note]:
    """For a method that names its sums after their modality, as in image/counts."""
    lacking = []
    for modality in task.modalities:
        own = [
            sums
            for update in updates
            for name, sums in update.sums.items()
            if name.startswith(f"{modality}/")
        ]
        if own and not any(sums.any() for sums in own):
            lacking.append(modality)
    return [Note(f"Warning: no site has {each}s, so the model cannot read one.") for each in lacking]


def _objection(config: Config, task: Task) -> str | None:
    """To add or withdraw a site is the same job. Another plan is not."""
    try:
        earlier = read_results(config.output)
    except (OSError, UserError):
        earlier = None
    if not earlier or not earlier.federation or earlier.federation.by != "files":
        return "holds something that fedmm combine did not make"
    unshared = (*OWN, *MODELS, "federation.clients", "encoders.text_prefix", "completion.stand_ins")
    other = [
        each for each in config.differences_from(earlier.config) if not is_under(each.split()[0], unshared)
    ]
    if earlier.classes != task.class_names:
        other.append(f"its classes are {first_few(earlier.classes)}")
    for setting, model in task.encoders.models().items():
        if setting not in earlier.models or earlier.models[setting].revision != model["revision"]:
            other.append(f"{setting} was another model")
    if other:
        return f"holds the model of another plan: {first_few(other)}"
    if config.privacy.is_on and not config.privacy.is_local:
        raise UserError(
            f"{config.output} holds a model with the server's noise, and another from the same rows would "
            "spend epsilon again. If nobody has seen that model, delete it first."
        )
    return None
