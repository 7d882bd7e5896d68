"""One search, from its request to its finished folder."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from raysim.audit.advice import Advice
from raysim.engine.backends.planner import Planner
from raysim.experiment.advice.answer import Answer
from raysim.experiment.advice.record import Record
from raysim.experiment.advice.request import STAGES, Request
from raysim.experiment.advice.runner import Runner, as_tried
from raysim.experiment.advice.search import Runners, Search
from raysim.experiment.batch.batch import Batch
from raysim.experiment.prepare import Prepared, prepare
from raysim.report.plots.loading import load_matplotlib
from raysim.results.folder import (
    ADVICE,
    ADVICE_TABLE,
    BEST,
    FORMAT_VERSION,
    REPORT,
    write_atomically,
    write_info,
)
from raysim.results.locks import sole_search
from raysim.results.tables import write_parquet
from raysim.util.errors import InputError, RunError


def advise(request: Request, batch: Batch, folder: Path, identity: str) -> Advice:
    """`batch` is that of the runs that train."""
    job, notes = request.source.checked(), []
    prepared = prepare(as_tried(job, job.seed), batch.data, batch.backend.survey)
    batch.backend.check(prepared.setup(folder), prepared.shards)
    if no_scores := _why_no_scores(prepared):
        if not _can_be_planned(prepared):
            raise InputError(
                f"{no_scores}, and the job cannot be planned. No gain could be measured."
            )
        notes.append(f"The search used plans alone, as {no_scores.partition(': ')[2]}.")
    if job.clock == "wall":
        notes.append("The search used the virtual clock. best.toml keeps the job's wall clock.")
    quiet = replace(batch, progress=False, report=False, summarises=False)
    plans, search, confirmation = (folder / name for name in STAGES)
    train = screen = Runner(quiet, search, identity)
    if _can_be_planned(prepared):
        screen = Runner(replace(quiet, backend=Planner(), beside=batch.backend), plans, identity)
    if no_scores:
        train = replace(screen, folder=search)
    runners = Runners(screen, train, replace(train, folder=confirmation))
    searching = Search(
        request.source, prepared, runners, request.limits, request.allow, batch.progress
    )
    info: dict[str, Any] = {"format_version": FORMAT_VERSION, "identity": identity}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with sole_search(folder):
            if not (folder / ADVICE).exists():
                write_info(folder / ADVICE, info)
            answer = searching.run(request.trials, request.seeds)
            needs_objects = bool(job.given) or batch.data is not None
            info |= {"notes": notes, "needs_objects": needs_objects}
            _save(folder, info, answer, searching.record)
    except OSError as error:
        raise RunError(f"The advice could not be written to {folder}: {error.strerror}.") from error
    except (KeyboardInterrupt, RunError) as stop:
        stop.__notes__ = [
            f"The finished runs are in {folder}. Run the same command again to continue."
        ]
        raise
    return Advice(folder)


def _why_no_scores(prepared: Prepared) -> str | None:
    """Why training could not show a gain, if it could not."""
    if not prepared.data_summary.test_rows.any():
        return "data.test_fraction: no client has test rows"
    job = prepared.job
    if job.data.source == "quadratic" and not any(each.target for each in job.segments.values()):
        return "data.source: the job has no data to learn from"
    return None


def _can_be_planned(prepared: Prepared) -> bool:
    if prepared.job.evaluate.stop_at_target:  # A plan would never stop.
        return False
    with contextlib.suppress(InputError):
        Planner().check(prepared.setup(), prepared.shards)
        return True
    return False


def _save(folder: Path, info: dict[str, Any], answer: Answer, record: Record) -> None:
    load_matplotlib()
    from raysim.report.study_page import advice_page

    table = pa.Table.from_pandas(record.table(answer.best), preserve_index=False)
    write_parquet(folder / ADVICE_TABLE, table)
    write_atomically(folder / BEST, answer.best.job.as_toml().encode())
    said = {"verdict": answer.verdict, "changes": answer.best.changes, "lines": answer.lines}
    write_info(folder / ADVICE, info | said | {"figures": answer.figures})
    write_atomically(folder / REPORT, advice_page(Advice(folder)).encode())
