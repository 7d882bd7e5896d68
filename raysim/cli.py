"""The `raysim` command."""

import atexit
import contextlib
import gc
import io
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import raysim
from raysim import api
from raysim.experiment.advice.request import SEEDS, TRIALS
from raysim.experiment.prepare import prepare
from raysim.experiment.trackers.tracking import check_installed
from raysim.fleet.devices import needs_model_cost
from raysim.fleet.fleet import Fleet
from raysim.job.load import examples as bundled_examples
from raysim.job.load import load_job
from raysim.job.overrides import parse_settings, parse_varied, split_setting
from raysim.report.plots.loading import load_matplotlib
from raysim.report.terminal.console import console, printable
from raysim.report.terminal.fleet import print_fleet
from raysim.results.folder import REPORT
from raysim.util.errors import OUT_OF_MEMORY, InputError, RunError, suggest
from raysim.util.stores import is_mangled_url, is_url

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
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a key of the job. KEY=none removes the key."
    ),
]
Out = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="The results' folder, or s3://BUCKET/FOLDER. Default: a new one in runs/.",
    ),
]
ClusterFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A cluster file: where and how the job runs.")
]
Actors = Annotated[
    str | None,
    typer.Option(
        metavar="N|per-client|auto",
        help="How many client actors. With 0 the job runs in this process, with no Ray.",
    ),
]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster to run on, or local.")
]
Parallel = Annotated[str, typer.Option(metavar="auto|N", help="At most how many runs go at once.")]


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
    address: Address = None,
) -> None:
    """Run a job and write its tables."""
    with _exit_status(out):
        finished = api.run(
            job,
            out,
            parse_settings(settings or []),
            cluster=cluster,
            actors=actors,
            address=address,
        )
        _print_run(finished)


@app.command()
def resume(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run's folder.")],
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change rounds, duration, or a moved file's path."
        ),
    ] = None,
    cluster: ClusterFile = None,
    actors: Actors = None,
    address: Address = None,
) -> None:
    """Go on with a run from its last checkpoint, or extend it with --set rounds=N."""
    with _exit_status(folder):
        changes = parse_settings(settings or [])
        finished = api.resume(folder, changes, cluster=cluster, actors=actors, address=address)
        _print_run(finished)


@app.command()
def plan(job: JobArgument, out: Out = None, settings: Settings = None) -> None:
    """Work out a job's timeline and audit, with no training and no Ray."""
    with _exit_status(out):
        _print_run(api.plan(job, out, parse_settings(settings or [])))


@app.command()
def sweep(
    job: JobArgument,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=V1,V2", help="Run with each of these values. May be repeated."),
    ] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="How many seeds, counting up from the job's seed.")
    ] = 1,
    plan: Annotated[bool, typer.Option("--plan", help="Plan the runs; train nothing.")] = False,
    parallel: Parallel = "auto",
    no_report: Annotated[
        bool, typer.Option("--no-report", help="Leave out each run's report.html.")
    ] = False,
    out: Out = None,
    settings: Settings = None,
    cluster: ClusterFile = None,
    actors: Actors = None,
    address: Address = None,
) -> None:
    """Run a job over its variants, varied keys and seeds. Finished runs are skipped."""
    with _exit_status(out):
        swept = api.sweep(
            job,
            out,
            parse_settings(settings or []),
            vary=parse_varied(vary or []),
            seeds=seeds,
            plan=plan,
            parallel=parallel,
            report=not no_report,
            cluster=cluster,
            actors=actors,
            address=address,
        )

        from raysim.report.terminal.summary import print_sweep

        print_sweep(swept)


@app.command()
def advise(
    job: JobArgument,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A limit on seconds, bytes or steps: a multiple of the job's own, as in "
            "seconds=1.2x, or an amount, as in bytes=500MB. May be repeated.",
        ),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="gates|compression", help="Let the search change this too. May be repeated."
        ),
    ] = None,
    trials: Annotated[int, typer.Option(metavar="N", help="How many settings to screen.")] = TRIALS,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="How many fresh seeds confirm the best setting.")
    ] = SEEDS,
    parallel: Parallel = "auto",
    out: Out = None,
    settings: Settings = None,
    cluster: ClusterFile = None,
    actors: Actors = None,
    address: Address = None,
) -> None:
    """Search for a change that helps the worst-served group, and confirm it."""
    with _exit_status(out):
        limits = dict(split_setting(each, "--limit", "seconds=1.2x") for each in limit or [])
        if len(limits) < len(limit or []):
            raise InputError("--limit: one of them is given twice. Keep one.")
        advice = api.advise(
            job,
            out,
            parse_settings(settings or []),
            limits,
            allow or [],
            trials,
            seeds,
            parallel=parallel,
            cluster=cluster,
            actors=actors,
            address=address,
        )

        from raysim.report.terminal.summary import print_advice

        print_advice(advice)


@app.command()
def audit(
    log: Annotated[
        list[str], typer.Argument(metavar="LOG...", help="Files, folders or patterns of one log.")
    ],
    roster: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A table of all clients, invited or not, with their numbers of rows.",
        ),
    ] = None,
    online: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of when each client was eligible.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OURS=THEIRS",
            help="raysim's name for a column, and your log's. May be repeated.",
        ),
    ] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option(
            metavar="THEIRS=OURS",
            help="An outcome as your log writes it, and raysim's name for it. May be repeated.",
        ),
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="The time zone of times with no UTC offset, as in Europe/Paris."
        ),
    ] = None,
    out: Out = None,
) -> None:
    """Audit a real deployment from its log, and fit a job to it."""
    with _exit_status(out):
        columns, outcomes = dict[str, list[str]](), dict[str, str]()
        for each in column or []:
            ours, theirs = split_setting(each, "--column", "client=device_id")
            columns.setdefault(ours, []).append(theirs)
        for each in outcome or []:
            theirs, equals, ours = each.rpartition("=")
            if not equals:
                raise InputError(
                    f"--outcome {each}: write THEIRS=OURS, as in --outcome OK=complete."
                )
            if outcomes.setdefault(theirs, ours) != ours:
                raise InputError(f"--outcome {theirs}: is given two meanings. Keep one.")
        audited = api.audit_log(log, roster, out, online, columns, outcomes, time_zone=time_zone)

        from raysim.report.terminal.summary import print_log_audit

        print_log_audit(audited)


@app.command()
def export(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run's or a plan's folder.")],
    out: Out = None,
) -> None:
    """Write a run as the log, roster and online table that `raysim audit` reads."""
    with _exit_status(out):
        written = printable(str(api.export_log(folder, out)))
        console().print(f"Results are in {written}; they are log.csv, roster.csv and online.csv")


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Runs or sweeps.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The page to write.")] = None,
    table: Annotated[
        str | None,
        typer.Option(metavar="markdown|latex|csv", help="Print the comparison table, and no page."),
    ] = None,
) -> None:
    """Write one HTML page for a run or a sweep, or one that compares several."""
    with _exit_status():
        if table and out:
            raise InputError("--table: is printed, and takes no --out. Add > FILE to save it.")
        if is_mangled_url(out):
            raise InputError("--out: the report is written to this machine, and not to an address.")
        load_matplotlib()
        from raysim.report.writing import report_on, table_of

        results = [_reportable(folder) for folder in folders]
        if table:
            print(table_of(results, table), end="")
        else:
            out = out or (Path(REPORT) if is_url(folders[0]) else None)
            console().print(f"The report is {printable(str(report_on(results, out)))}")


@app.command()
def check(job: JobArgument, settings: Settings = None) -> None:
    """Validate a job, and print its fleet and its resolved keys."""
    with _exit_status():
        checked = load_job(job, parse_settings(settings or []))
        check_installed(checked.tracking or ())
        prepared = prepare(checked)
        if needs_model_cost(prepared.job):
            from raysim.engine.timeline import timeline_for

            fleet = timeline_for(prepared.setup()).fleet
        else:
            fleet = Fleet(
                prepared.job,
                prepared.data_summary.train_rows,
                recorded=prepared.recorded,
                labels=prepared.data_summary.labels,
            )
        print_fleet(prepared.job, fleet, prepared.input_notes)
        resolved = prepared.written.model_copy(update={"variants": checked.variants})
        print(f"# The resolved job\n{resolved.as_toml()}", end="")


@app.command()
def complete(job: JobArgument, out: Out = None, settings: Settings = None) -> None:
    """Give each site the columns that only other sites hold."""
    with _exit_status(out):
        completed = api.complete(job, out, parse_settings(settings or []))

        from raysim.report.terminal.completion import print_completion

        print_completion(completed)


@app.command()
def joint(
    job: JobArgument,
    out: Out = None,
    settings: Settings = None,
    actors: Annotated[
        str | None,
        typer.Option(metavar="0", help="With 0 the sites run in this process, with no Ray."),
    ] = None,
) -> None:
    """Train one model across sites that hold different columns."""
    with _exit_status(out):
        _print_run(api.train_jointly(job, out, parse_settings(settings or []), actors=actors))


@app.command()
def examples(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the bundled jobs, or print one."""
    jobs = {each: path.read_text(encoding="utf-8") for each, path in bundled_examples().items()}
    with _exit_status():
        if name is None:
            for each, text in jobs.items():
                print(f"{each:<16}{text.splitlines()[0].removeprefix('# ')}")
        elif name in jobs:
            print(jobs[name], end="")
        else:
            raise InputError(f"{name}: no such bundled job. {suggest(name, jobs)}")


def _reportable(folder: str) -> "raysim.Run | raysim.Sweep | raysim.Advice | raysim.LogAudit":
    results = api.load(folder)
    if isinstance(results, raysim.JointRun):
        raise InputError(
            f"{folder}: holds joint vertical training, which has no page. Open its tables with "
            "raysim.load."
        )
    return results


def _print_run(run: "raysim.Run | raysim.JointRun") -> None:
    if isinstance(run, raysim.Run):
        from raysim.report.terminal.summary import print_summary

        print_summary(run)
    else:
        from raysim.report.terminal.joint import print_joint

        print_joint(run)


@contextlib.contextmanager
def _exit_status(out: str | None = None) -> Iterator[None]:
    """2 for bad input, 1 for a failed run and 130 for an interrupted one, each with one message."""
    try:
        yield
        if is_url(out):
            console().print(printable(f"That folder is a copy of {out}"))
    except (InputError, RunError, MemoryError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        cause = OUT_OF_MEMORY if isinstance(error, MemoryError) else error
        message = "Interrupted." if stopped else f"Error: {cause}"
        for line in (*message.splitlines(), *getattr(error, "__notes__", [])):
            console(stderr=True).print(printable(line))
        raise typer.Exit(130 if stopped else 2 if isinstance(error, InputError) else 1) from None


def main() -> None:
    # Being told to terminate, or losing the terminal, is as orderly as Ctrl-C. `nohup` still works.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    # Searching the millions of objects that imports make, and again at exit, takes over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="raysim")
