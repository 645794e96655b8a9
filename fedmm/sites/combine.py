"""`fedmm combine`: one model from the sites' files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from fedmm.assembly.participants import RealSites
from fedmm.config.schema import Config
from fedmm.config.trust import Trust, no_code
from fedmm.data.leaks import Note
from fedmm.experiment import fit
from fedmm.federation.round_sum import RoundSum
from fedmm.federation.stages import UpdateStage
from fedmm.method import BaseMethod, RoundContext, Tensors
from fedmm.method.tensors import under
from fedmm.reporting import terminal
from fedmm.runs.folder import RunFolder
from fedmm.runs.opening import read_results
from fedmm.runs.outputs import Output
from fedmm.runs.results import Federation
from fedmm.runtimes.files import Files
from fedmm.sites.arrivals import Arrivals
from fedmm.sites.contributions import (
    CLASSES,
    Contribution,
    in_one_exchange,
    method_for_files,
    one_exchange_keys,
)
from fedmm.sites.plan import SEVERAL_LABELS, UNSHARED, Plan, is_under
from fedmm.sites.server import server_of
from fedmm.task import Task
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.processes import Processes


def combine(
    file: str, paths: Sequence[Path], out: Path, overrides: Sequence[str] = (), trust: Trust = no_code
) -> None:
    if not paths:
        raise UserError("Give the files that the sites made with fedmm contribute.")
    files = [(path, Contribution.read(path, check=False).about) for path in paths]
    # The plan then means what it meant in format 1.
    is_migrated = all(about.is_migrated for _, about in files)
    plan = Plan.read(file, overrides, trust, files[0][1].terms if is_migrated else None)
    plan = in_one_exchange(plan).changed({"output": str(out), "federation": {"clients": len(paths)}})
    config, processes = plan.config, Processes()
    has_label_lists = all(about.terms.get(SEVERAL_LABELS) is True for _, about in files)
    task = plan.task(plan.encoders(is_migrated), has_label_lists)
    method = method_for_files(plan, task)
    arrivals = Arrivals(files, plan, plan.terms(task), method)
    arrivals.check()

    federation = Federation(
        by="files",
        sites=arrivals.sites,
        is_masked=arrivals.is_masked,
        releases=[release for _, about in files for release in about.releases],
        test_fraction=plan.data.test_fraction if is_migrated else plan.test_fraction,
    )
    runtime = Files(arrivals.sites, arrivals.update, config.privacy.is_on or arrivals.is_masked)
    server = server_of(config, task, method, len(paths))
    unread = _Unread(task.modalities)
    server.stages = [unread, *server.stages]
    participants = RealSites(federation, {}, task.encoders, unread.notes)

    written = RunFolder(config, processes).output.contents
    output = Output(config.output, "--out", lambda: _objection(config, task, method), written)
    # It is made aside, so that an earlier combination stays whole until this one is.
    with output.claimed(), TemporaryDirectory(dir=config.output, prefix=".") as aside:
        folder = RunFolder(config, processes, Path(aside))
        results = fit(server, runtime, folder, participants)
        for each in (folder.settings, folder.rounds, folder.page, folder.model, folder.results):
            each.replace(config.output / each.name)
    terminal.show_results(results, config.output)


@dataclass(frozen=True)
class _Unread(UpdateStage):
    """It notes a modality that no site has, for a method that names its sums as in image/counts."""

    modalities: Sequence[str]
    notes: list[Note] = field(default_factory=list)

    def on_server(self, total: RoundSum, broadcast: Tensors, context: RoundContext) -> RoundSum:
        for modality in self.modalities:
            own = under(f"{modality}/", total.sums).values()
            if own and not any(sums.any() for sums in own):
                self.notes.append(Note(f"Warning: no site has {modality}s, so the model cannot read one."))
        return total


def _objection(config: Config, task: Task, method: BaseMethod) -> str | None:
    """To add or withdraw a site, or to add a class, is the same job. Another plan is not."""
    try:
        earlier = read_results(config.output)
    except (OSError, UserError):
        earlier = None
    if not earlier or not earlier.federation or earlier.federation.by != "files":
        return "holds something that fedmm combine did not make"
    of_the_fit = ("completion.stand_ins", "method.cuts", *one_exchange_keys(method))
    unshared = (*UNSHARED, *CLASSES, "privacy.edition", *of_the_fit)
    other = [
        each for each in config.differences_from(earlier.config) if not is_under(each.split()[0], unshared)
    ]
    if not set(earlier.classes) <= set(task.class_names):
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
