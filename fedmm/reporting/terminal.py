"""What a run prints."""

from collections import Counter
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from fedmm.assembly.dataset import Dataset
from fedmm.assembly.imputation import Completed
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.data.gaps import count_gaps
from fedmm.reporting import scores, wording
from fedmm.runs.folder import EXAMPLES
from fedmm.runs.results import Scores
from fedmm.utils.console import printable, say
from fedmm.utils.devices import has_fast_bf16
from fedmm.utils.processes import Processes

MOST_GAP_COLUMNS = 5
MAX_CLIENT_LINES = 50


def show_machine(processes: Processes, config: Config) -> None:
    machine = "{device}, {processes} process(es), {threads} thread(s) each".format(**processes.describe())
    say(f"Machine: {machine}, {config.precision}.")
    chosen = {"precision": config.precision, "encoders.precision": config.encoders.precision}
    if not has_fast_bf16(processes.device):
        if slow := [f"{key}=bf16" for key, own in chosen.items() if own == "bf16"]:
            say(f"No bf16 instructions were found, so it may be faster without {' '.join(slow)}.")
    elif unused := [f"{key}=bf16" for key, own in chosen.items() if own == "fp32"]:
        say(f"This device has bf16 instructions, so {' '.join(unused)} should be faster.")


def show_data(config: Config, dataset: Dataset) -> None:
    say("\n".join(wording.describe_data(config, dataset)))


def show_clients(data: FederatedData) -> None:
    shown = [key for key, count in count_gaps(data.train).items() if count or not data.train[0].is_record]
    shown = shown[:MOST_GAP_COLUMNS]
    table = [
        [
            "Client",
            "Rows",
            *(key.replace("no_", "No ", 1).replace("complete", "Complete") for key in shown),
            "Labels",
            "Commonest",
        ]
    ]
    for client, rows in enumerate(data.clients[:MAX_CLIENT_LINES]):
        labels = Counter(data.class_names[label] for row in rows for label in row.all_labels)
        gaps = count_gaps(rows)
        figures = [len(rows), *(gaps.get(key, 0) for key in shown), len(labels)]
        commonest = ", ".join(f"{name} ({count:,})" for name, count in labels.most_common(3))
        table.append(
            [data.sites[client] if data.sites else str(client), *(f"{n:,}" for n in figures), commonest]
        )
    show_table(table)
    if len(data.clients) > MAX_CLIENT_LINES:
        say(f"... and {len(data.clients) - MAX_CLIENT_LINES:,} more clients.")


def show_completion(completed: Completed) -> None:
    summary = completed.completion.summary()
    if completed.completion.outcomes:
        show_table(wording.completion_table(summary))
    if summary["agreement"]:
        show_table(wording.agreement_table(summary["agreement"]))
    for note in wording.completion_notes(summary):
        say(note)
    if probe := completed.describe_probe():
        masked = probe["rows"] - probe["with_image"]
        advice = (
            f"; {masked} have a masked image (generate images, or set aggregator.probe)" if masked else ""
        )
        say(f"Probe set: {probe['rows']} rows{advice}.")


def show_features(counts: dict[str, dict[str, int]], cut_texts: int) -> None:
    for name, count in counts.items():
        say(f"Features ({name}): {count['encoded']:,} encoded, {count['reused']:,} from the cache.")
    if cut_texts:
        say(wording.describe_cuts(cut_texts))


def round_status(record: dict[str, Any], metric: str) -> str:
    figures = [] if record["loss"] is None else [f"loss {record['loss']:.3f}"]
    if record["metrics"] and record["metrics"]["rows"]:
        split, own = (
            ("validation", record["validation"]) if record["validation"] else ("test", record["metrics"])
        )
        figures.append(f"{split} {metric} {wording.score(own.get(metric), metric)}")
    return ", ".join(figures)


def show_results(results: Scores, folder: Path) -> None:
    say(f"\n{scores.title(results)}")
    if not results.metrics["rows"]:
        lines = [
            *scores.score_notes(results),
            *scores.lacking_notes(results),
            *scores.warnings_of(results),
            scores.UNSCORED,
            f"Run: {folder}",
        ]
        return say("\n".join(lines))
    show_table(scores.score_table(results))
    if lacking := scores.lacking_table(results):
        show_table(lacking)
    figure = f"{scores.headline_name(results)}: {scores.headline_figure(results)}."
    lines = [f"{figure} {scores.headline_context(results)}", *scores.score_notes(results)]
    lines += [
        *scores.training_notes(results),
        *scores.warnings_of(results),
    ]
    say("\n".join(lines))
    if gain := scores.gain_table(results):
        show_table(gain)
        say(" ".join(scores.gain_notes(results)))
    say(f"Report: {folder / 'report.html'}")
    show_examples(folder)


def show_examples(folder: Path) -> None:
    if (folder / EXAMPLES).exists():
        say(f"Examples: {folder / EXAMPLES}. It quotes rows, so leave it behind when you hand the folder on.")


def show_table(rows: wording.Table) -> None:
    rows = [[*map(printable, row)] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for heading, *cells in zip(*rows, strict=True):
        is_figure = cells and cells[0][-1:] in "0123456789%)]!"
        table.add_column(heading, overflow="fold", justify="right" if is_figure else "left")
    for row in rows[1:]:
        table.add_row(*row)
    say(table)
