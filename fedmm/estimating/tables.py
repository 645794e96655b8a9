"""What `--estimate` prints."""

from collections import defaultdict
from collections.abc import Sequence

from fedmm.estimating.costs import STAGES, Estimate
from fedmm.estimating.estimator import Estimator
from fedmm.reporting.terminal import show_table
from fedmm.utils.console import say


def show_run(estimate: Estimate, estimator: Estimator) -> None:
    has_gpu, rows = estimator.meter.device.type == "cuda", []
    for stage in STAGES:
        by_unit = defaultdict[str, Estimate](Estimate)
        for cost in estimate.of(stage).costs:
            if cost.count or cost.disk:
                by_unit[cost.unit].costs.append(cost)
        for unit, part in by_unit.items():
            count = sum(cost.count for cost in part.costs)
            rows.append([stage, f"{count:,} {unit}", *_figures(part, has_gpu)])
        if not by_unit and estimate.is_complete:
            rows.append([stage, "nothing to do", *_figures(Estimate(), has_gpu)])
    show_table([["Stage", "Work", *_headings(has_gpu)], *rows, ["Total", "", *_figures(estimate, has_gpu)]])
    _show_notes(estimate, estimator, "a batch of fills or features, or a client,")


def show_suite(groups: Sequence[tuple[str, int, Estimate]], estimator: Estimator) -> None:
    """`groups` has each one's name, number of runs and estimate."""
    has_gpu, total, rows = estimator.meter.device.type == "cuda", Estimate(), []
    for name, runs, estimate in groups:
        findings = [f"{name}: {finding}" for finding in estimate.findings]
        total.add(Estimate(estimate.costs, estimate.checkpoint, findings, estimate.is_complete))
        rows.append([name, f"{runs:,}", *_figures(estimate, has_gpu)])
    rows.append(["Total", f"{sum(runs for _, runs, _ in groups):,}", *_figures(total, has_gpu)])
    show_table([["Group", "Runs", *_headings(has_gpu)], *rows])
    by_stage = ", ".join(f"{stage.lower()} {duration(total.of(stage).seconds)}" for stage in STAGES)
    say(f"By stage: {by_stage}. Shared fills and features count for the first group that needs them.")
    _show_notes(total, estimator, "a whole run")


def _show_notes(estimate: Estimate, estimator: Estimator, unit: str) -> None:
    machine = "{device}, {threads} thread(s)".format(**estimator.processes.describe())
    fills, features, folders = (size(estimate.of(stage).disk) for stage in STAGES[:3])
    lines = [
        f"Disk: {fills} of fills and {features} of features in cache_dir; {folders} in output, "
        f"and {size(estimate.checkpoint)} more there until a run ends.",
        f"Times are for one process ({machine}), less the time to start a run and to draw its pages. "
        f"More devices divide them, but {unit} is never split.",
        "Each process needs this memory. Allow a third more on the host: a few steps may miss its peak.",
    ]
    if downloads := estimator.downloads():
        lines.insert(1, f"Downloads: the models take {size(downloads)} more, and are on this disk now.")
    say("\n".join([*lines, *estimate.findings]))


def _headings(has_gpu: bool) -> list[str]:
    return ["Time", *(["GPU memory"] if has_gpu else []), "Host memory", "Disk"]


def _figures(estimate: Estimate, has_gpu: bool) -> list[str]:
    memory = estimate.memory
    sizes = [*([memory.gpu] if has_gpu else []), memory.host, estimate.disk]
    time = duration(estimate.seconds) if estimate.seconds else "-"
    if not estimate.is_complete:
        time = f"over {time}" if estimate.seconds else "unknown"
    return [time, *(size(each) if each else "-" for each in sizes)]


def duration(seconds: float) -> str:
    if seconds < 1:
        return "under 1 s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 3600:
        return f"{seconds / 60:.0f} min"
    hours = seconds / 3600
    return f"{hours:.1f} h" if hours < 48 else f"{hours:,.0f} h ({hours / 24:,.0f} days)"


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"
