"""The `fedmm` command. Heavy modules are imported inside the commands, so that help and lists are instant."""

import csv
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from fedmm import registry
from fedmm.config.trust import Trust, any_code, no_code
from fedmm.utils.allocation import tune_allocation
from fedmm.utils.console import is_speaker, printable
from fedmm.utils.errors import UserError

if TYPE_CHECKING:
    from fedmm.config.schema import Config

app = typer.Typer(
    help="Federated learning on image-text data with missing modalities.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TABLE or CONFIG] [key=value ...]",
        help="Your table, a YAML file or a preset's name (the demo if there is none), then overrides.",
        show_default=False,
    ),
]
TrustCode = Annotated[
    bool,
    typer.Option(
        "--trust-code", help="Let the run or the plan run the classes and metric scripts that it names."
    ),
]
DEFERENCE_SECONDS = 10


@app.callback()
def _tune_process() -> None:
    tune_allocation()


@contextmanager
def _session(words: list[str] | None, trust_code: bool) -> Iterator["Config"]:
    with _one_message():
        from fedmm.config.files import load_config

        yield load_config(words or [], trust_code)


@contextmanager
def _one_message() -> Iterator[None]:
    """The user's mistakes end the command without a traceback."""
    from torch import OutOfMemoryError

    from fedmm.utils.devices import is_out_of_memory
    from fedmm.utils.processes import disband

    try:
        yield
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free space.")
    except OutOfMemoryError:
        _fail(
            "The GPU ran out of memory. Lower the batch_size of the step that was running "
            "(completion.image, completion.text or optim). completion.image.cpu_offload, "
            "optim.accumulation and method.gradient_checkpointing also save memory."
        )
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        _fail("The machine ran out of memory. Lower optim.batch_size, or the sizes under method.")
    disband()


def _trust(trust_code: bool) -> Trust:
    return any_code if trust_code else no_code


def _fail(message: str) -> NoReturn:
    if not is_speaker():
        # If the main process has met the same mistake, it speaks, and the launcher then ends this one.
        time.sleep(DEFERENCE_SECONDS)
    print(f"Error: {printable(message)}", file=sys.stderr)
    raise typer.Exit(1)


@app.command()
def sample(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tables and their images.")],
    models: Annotated[
        bool, typer.Option("--models", help="Also make tiny random models, to rehearse a GPU job on.")
    ] = False,
) -> None:
    """Draw a small table of shapes, to try the other commands on."""
    with _one_message():
        from fedmm.commands.sample import sample

        sample(out.expanduser(), models)


@app.command()
def train(words: Words = None, trust_code: TrustCode = False) -> None:
    """Run one experiment, or resume it."""
    with _session(words, trust_code) as config:
        from fedmm import experiment

        experiment.train(config)


@app.command()
def complete(
    words: Words = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write the rows as a `datasets` folder.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Only fill the gaps, for later runs to reuse."""
    with _session(words, trust_code) as config:
        from fedmm.commands.complete import complete

        complete(config, export)


@app.command()
def inspect(
    words: Words = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Also time a few steps, for the run's hours, memory and disk.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Check the data; show the clients, labels, gaps and work ahead. Only --estimate loads weights."""
    with _session(words, trust_code) as config:
        from fedmm.commands.inspect import inspect

        inspect(config, estimate)


@app.command()
def compare(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SUITE [key=value ...]",
            help="A YAML file, a packaged suite, or a table whose sites to compare; then overrides.",
        ),
    ],
    plan: Annotated[
        bool, typer.Option("--plan", help="Check every run and list them, but start none.")
    ] = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="As --plan, and time a few steps for hours, memory and disk.")
    ] = False,
) -> None:
    """Run a grid of experiments, then report it."""
    with _one_message():
        from fedmm.suites import runner

        runner.compare(words, plan, estimate)


@app.command()
def report(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A suite's output, or any folder of runs.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[key=value ...]",
            help="rows, reference, round, metric, split or tune.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Make tables and plots from finished runs."""
    with _one_message():
        from fedmm.reporting.suites.report import report

        report(folder.expanduser(), overrides or ())


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The output folder of a finished run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For results.json and report.html.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TABLE] [key=value ...]",
            help="Labelled rows to score, then overrides such as missing.test_ratio=0.5.",
            show_default=False,
        ),
    ] = None,
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose model answers a table's rows.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Score a finished run again: with other gaps or completion, or on a labelled table."""
    with _one_message():
        from fedmm.commands.evaluate import evaluate
        from fedmm.config.files import file_and_overrides

        table, overrides = file_and_overrides(words or [])
        rows = Path(table).expanduser() if table else None
        evaluate(run.expanduser(), rows, out.expanduser(), overrides, client, _trust(trust_code))


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The output folder of a finished run.")],
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="Rows with an image, a text or both.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .xlsx, .jsonl or .parquet to write.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[key=value ...]", help="Such as data.columns.image=photo.", show_default=False
        ),
    ] = None,
    client: Annotated[str | None, typer.Option(metavar="NAME", help="Whose model answers every row.")] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="For a prompt method: the names to choose among.")
    ] = None,
    top: Annotated[
        int, typer.Option("--top", "--top-k", metavar="K", min=0, help="Also list the K likeliest classes.")
    ] = 0,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also say what each answer went by; for gaussian and linear.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Classify a table's rows with a finished run."""
    with _one_message():
        from fedmm.commands.predict import predict_table

        names = None
        if classes is not None:
            names = [name.strip() for name in next(csv.reader([classes], skipinitialspace=True), [])]
        predict_table(
            run.expanduser(),
            table.expanduser(),
            out.expanduser(),
            overrides or (),
            client,
            names,
            top,
            _trust(trust_code),
            explain,
        )


@app.command()
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The output folder of a finished run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the model, predictor.py and a model card.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[key=value ...]", show_default=False)
    ] = None,
    client: Annotated[str | None, typer.Option(metavar="NAME", help="Whose own model to export.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a finished run as a folder that predicts without fedmm or torch."""
    with _one_message():
        from fedmm.commands.export import export

        export(run.expanduser(), out.expanduser(), overrides or (), client, _trust(trust_code))


Plan = Annotated[
    str, typer.Argument(metavar="PLAN", help="A config with data.class_names, and no data.root.")
]
OwnTable = Annotated[Path, typer.Argument(metavar="TABLE", help="This site's own rows.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]", show_default=False)]


@app.command()
def keygen(out: Annotated[Path, typer.Option(metavar="FILE", help="For the private key.")]) -> None:
    """As a site: make your key for masks, and print its public half."""
    with _one_message():
        from fedmm.sites.keys import keygen

        keygen(out.expanduser())


@app.command()
def contribute(
    plan: Plan,
    table: OwnTable,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to send.")],
    overrides: Overrides = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="Yours, from fedmm keygen.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """As a site: make the one file that gaussian needs of your table."""
    with _one_message():
        from fedmm.sites.contribute import contribute

        key_file = key and key.expanduser()
        contribute(plan, table.expanduser(), out.expanduser(), overrides or (), _trust(trust_code), key_file)


@app.command()
def combine(
    plan: Plan,
    words: Annotated[
        list[str], typer.Argument(metavar="FILE... [key=value ...]", help="One from each site.")
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder to make.")],
    trust_code: TrustCode = False,
) -> None:
    """Fit one model from the sites' files."""
    with _one_message():
        from fedmm.config.files import file_and_overrides
        from fedmm.sites.combine import combine

        paths = [word for word in words if file_and_overrides([word])[0]]
        overrides = [word for word in words if word not in paths]
        files = [Path(path).expanduser() for path in paths]
        combine(plan, files, out.expanduser(), overrides, _trust(trust_code))


@app.command()
def invite(
    plan: Plan,
    sites: Annotated[list[str], typer.Argument(metavar="SITE...", help="A name for each.")],
    address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the sites will reach this machine.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For your keys, and an invitation a site.")],
) -> None:
    """As the coordinator: make the keys of a federation over a network."""
    with _one_message():
        from fedmm.sites import invitations

        invitations.invite(plan, sites, address, out.expanduser())


@app.command()
def coordinate(
    plan: Plan,
    keys: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that invite wrote.")],
    overrides: Overrides = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="How long to wait for a site's reply.")
    ] = 3600,
) -> None:
    """As the coordinator: run the federation, or resume it."""
    with _one_message():
        from fedmm.sites import coordinator

        coordinator.coordinate(plan, keys.expanduser(), overrides or (), timeout)


@app.command()
def join(
    invitation: Annotated[Path, typer.Argument(metavar="INVITATION", help="From the coordinator.")],
    table: OwnTable,
    overrides: Overrides = None,
    yes: Annotated[bool, typer.Option("--yes", help="Agree to the plan without being asked.")] = False,
) -> None:
    """As a site: take part in a federation, or resume."""
    with _one_message():
        from fedmm.sites.join import join

        join(
            invitation.expanduser(),
            table.expanduser(),
            overrides or (),
            lambda question: yes or typer.confirm(question),
        )


@app.command("list")
def list_parts() -> None:
    """List methods, datasets, generators, presets and suites."""
    sections = {
        kind: {name: about for name, (_, about) in registry.parts(kind).items()} for kind in registry.PARTS
    }
    sections["preset"] = {
        name: text.splitlines()[0].lstrip("# ") for name, text in registry.presets().items()
    }
    sections["suite"] = {
        name: text.splitlines()[0].removeprefix("title: ").strip('"')
        for name, text in registry.suites().items()
    }
    width = max(len(name) for entries in sections.values() for name in entries)
    for kind, entries in sections.items():
        print(f"{kind.capitalize()}s")
        for name, about in entries.items():
            print(f"  {name:{width}}  {about}")
