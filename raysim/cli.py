"""The `raysim` command."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import raysim
from raysim import api
from raysim.errors import InputError, RunError, suggest
from raysim.job.load import bundled_jobs, load_job
from raysim.job.overrides import parse_settings
from raysim.report.fleet import print_check
from raysim.report.terminal import console, printable

app = typer.Typer(
    help="Simulate federated learning on Ray, and see who was left out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobArgument = Annotated[
    str, typer.Argument(metavar="JOB", help="A TOML file, or the name of a bundled job.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the job; none removes it."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder for the results. Default: a new one in runs/."),
]
ClusterFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A cluster file: CPUs and GPUs per actor.")
]
Actors = Annotated[
    str | None, typer.Option(metavar="N|per-client|auto", help="How many client actors.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"raysim {raysim.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    job: JobArgument,
    out: Out = None,
    settings: Settings = None,
    cluster: ClusterFile = None,
    actors: Actors = None,
) -> None:
    """Run a job and write its tables."""
    with _exit_status():
        finished = api.run(job, out, parse_settings(settings or []), cluster=cluster, actors=actors)

        from raysim.report.summary import print_summary

        print_summary(finished)


@app.command()
def check(job: JobArgument, settings: Settings = None) -> None:
    """Validate a job, and print its fleet and its resolved keys."""
    with _exit_status():
        prepared = api.prepare(load_job(job, parse_settings(settings or [])))
        print_check(prepared.job, prepared.census)


@app.command()
def examples(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the bundled jobs, or print one."""
    jobs = {each: path.read_text(encoding="utf-8") for each, path in bundled_jobs().items()}
    with _exit_status():
        if name is None:
            for each, text in jobs.items():
                print(f"{each:<12}{text.splitlines()[0].removeprefix('# ')}")
        elif name in jobs:
            print(jobs[name], end="")
        else:
            raise InputError(f"{name}: no such bundled job. {suggest(name, jobs)}")


@contextlib.contextmanager
def _exit_status() -> Iterator[None]:
    """2 for bad input, 1 for a failed run and 130 for an interrupted one, each with one message."""
    try:
        yield
    except (InputError, RunError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        message = "Interrupted." if stopped else f"Error: {error}"
        for line in (*message.splitlines(), *getattr(error, "__notes__", [])):
            console(stderr=True).print(printable(line))
        raise typer.Exit(130 if stopped else 2 if isinstance(error, InputError) else 1) from None


def main() -> None:
    # Being told to terminate is as orderly as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="raysim")
