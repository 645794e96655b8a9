"""`fedmm contribute`: a site's side of a federation by files."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedmm.assembly.privacy import guarantee_for
from fedmm.config.files import read_overrides
from fedmm.config.trust import Trust, no_code
from fedmm.data.federated import FederatedData
from fedmm.encoders.catalog import Encoders
from fedmm.federation.server import round_context
from fedmm.method import BaseMethod
from fedmm.method.tensors import read_from
from fedmm.reporting.terminal import show_table
from fedmm.runs.outputs import Output
from fedmm.sites.contributions import Contribution, in_one_exchange, method_for_files
from fedmm.sites.plan import Plan, differences
from fedmm.sites.site import Site, guard_small_classes, own_table, read_rows
from fedmm.task import Task
from fedmm.utils.cache import CacheFolder
from fedmm.utils.console import say
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.permissions import private_mode
from fedmm.utils.processes import Processes
from fedmm.utils.storage import replacing


def contribute(
    file: str, table: Path, out: Path, overrides: Sequence[str] = (), trust: Trust = no_code
) -> None:
    plan = in_one_exchange(Plan.read(file, overrides, trust))
    config, typed = plan.config, read_overrides(overrides, tell=lambda _: None)
    source = own_table(plan, table, list(typed.get("data", {}).get("columns") or ()))
    task = plan.task(Encoders(config.encoders, config.cache_dir, Processes()), source.has_label_lists())
    method = method_for_files(plan, task)
    terms = plan.terms(task)
    output = Output(out, "--out", lambda: _objection(out, terms))
    output.require_free()
    data = read_rows(plan, task, source, "")
    guard_small_classes(plan, task, data)

    with output.claimed():
        mode = private_mode(out.parent)
        if config.privacy.is_local:
            kept = _noised_once(plan, data, terms, lambda: _summed(plan, task, method, data))
            with replacing(out, mode) as draft:
                shutil.copyfile(kept, draft)
        else:
            _summed(plan, task, method, data).write(out, mode)
        _show(out, plan, has_test_rows=bool(data.test))


def _objection(out: Path, terms: dict[str, Any]) -> str | None:
    """A site may replace its file as its table grows, under the same plan."""
    try:
        other = differences(terms, Contribution.read(out).terms)
    except UserError:
        return "exists, and is no contribution"
    return f"was made for another plan or encoder: {other}" if other else None


def _summed(plan: Plan, task: Task, method: BaseMethod, data: FederatedData) -> Contribution:
    config = plan.config
    site = Site.of(plan, task, data, 0, method, guarantee_for(config, method, 1), is_scored=False)
    update = site.client.fit(
        read_from(method, method.trained()), round_context(1, 1, config.optim, config.seed)
    )
    if update.diverged:
        raise UserError("The sums are not finite. Check the encoders, and encoders.precision.")
    return Contribution(plan.terms(task), update)


def _noised_once(
    plan: Plan, data: FederatedData, terms: dict[str, Any], make: Callable[[], Contribution]
) -> Path:
    """The cache's copy of these rows' file. Fresh noise on the same rows would spend the budget again."""
    cache = CacheFolder(plan.config.cache_dir, "contributions")
    folder = cache.path / digest(sorted(row.id for row in data.train))
    with cache.lock(folder / ".lock"):
        earlier = sorted(folder.glob("*.safetensors"))
        for kept in earlier:
            with suppress(UserError):  # it is damaged
                if not differences(terms, Contribution.read(kept).terms):
                    say("These rows have been contributed under this plan before, so the file is the same.")
                    return kept
        if earlier:
            say("Warning: these rows have a file for other settings. Sending both spends epsilon twice.")
        kept = folder / f"{digest(terms)}.safetensors"
        if not kept.exists():  # a damaged one is reported, and never replaced with fresh noise
            make().write(kept, cache.file_mode)
        Contribution.read(kept)
        return kept


def _show(path: Path, plan: Plan, has_test_rows: bool) -> None:
    update, privacy = Contribution.read(path).update, plan.config.privacy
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
