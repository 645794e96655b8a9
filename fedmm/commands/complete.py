"""`fedmm complete`: impute the missing values into the cache, for later runs to reuse."""

from pathlib import Path
from typing import Any

from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.commands.export_rows import export, export_output
from fedmm.config.schema import Config
from fedmm.data.leaks import warnings_about
from fedmm.encoders.catalog import Encoders
from fedmm.reporting import terminal
from fedmm.reporting.examples import render_examples
from fedmm.reporting.page import render_data
from fedmm.runs.folder import RunFolder, write_examples
from fedmm.utils.console import say
from fedmm.utils.processes import Processes


def complete(config: Config, export_to: Path | None = None) -> dict[str, Any]:
    """Returns the content of completion.json. `export_to` also gets the rows, as a `datasets` folder."""
    processes = Processes()
    folder = RunFolder(config, processes)
    if export_to:
        export_output(config, export_to).require_free()
    is_finished = folder.finished_results() is not None
    dataset = load_data(config)
    terminal.show_data(config, dataset)
    notes = warnings_about(dataset.splits)
    for note in notes:
        say(note.with_rows)

    completed = complete_data(config, dataset, Encoders(config.encoders, config.cache_dir, processes))
    terminal.show_completion(completed)
    completion, summary = completed.completion, completed.completion.summary()
    if export_to:
        processes.on_main(lambda: export(config, completion, completed.models, export_to))
        say(f"Dataset: {export_to}")
    if is_finished:
        say(f"The finished run in {folder.path} is left as it is.")
        return summary

    def write_pages() -> None:
        write_examples(folder.path, render_examples(config, completion, {}, notes, dataset.splits))
        folder.write_page(render_data(config, dataset, completion, folder.examples.exists()))

    with folder.claimed():
        folder.write_setup(summary)
        processes.on_main(write_pages)
    say(f"Report: {folder.page}")
    terminal.show_examples(folder.path)
    return summary
