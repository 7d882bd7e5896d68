"""`raysim report`: the page or the table for some results, and where it goes."""

from collections.abc import Sequence
from pathlib import Path

from raysim.audit.advice import Advice
from raysim.audit.comparison import as_text_in, compared
from raysim.audit.log_audit import LogAudit
from raysim.audit.run import Run
from raysim.audit.sweep import Sweep, settings_of
from raysim.report.html import SIGNATURE
from raysim.report.log_page import log_page
from raysim.report.page import page
from raysim.report.study_page import advice_page, sweep_page
from raysim.results.folder import REPORT, write_atomically
from raysim.util.errors import InputError

Results = Sequence[Run | Sweep | Advice | LogAudit]


def report_on(results: Results, out: Path | None) -> Path:
    """Write the page, and return its file."""
    out = out or (results[0].path / REPORT if len(results) == 1 else Path(REPORT))
    out = out / REPORT if out.is_dir() else out
    content = _page_for(results).encode()
    try:
        if out.exists() and SIGNATURE.encode() not in out.read_bytes():
            raise InputError(
                f"{out} is not a raysim report, so it is not overwritten. Give another --out."
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, content)
    except OSError as error:
        raise InputError(f"--out: cannot write {out}: {error.strerror}.") from None
    return out


def table_of(results: Results, format: str) -> str:
    return as_text_in(format, compared(settings_of(_comparable(results))))


def _page_for(results: Results) -> str:
    if len(results) == 1 and isinstance(results[0], Advice):
        return advice_page(results[0])
    if len(results) == 1 and isinstance(results[0], LogAudit):
        return log_page(results[0], results[0].name)
    runs = [each for each in results if isinstance(each, Run)]
    return page(runs) if len(runs) == len(results) else sweep_page(_comparable(results))


def _comparable(results: Results) -> list[Run | Sweep]:
    for each in results:
        if isinstance(each, Advice):
            raise InputError(
                f"{each.path}: holds advice, which has only a page of its own. The folders "
                "within it are sweeps, and can be compared."
            )
        if isinstance(each, LogAudit):
            raise InputError(
                f"{each.path}: holds the audit of a log, which has only a page of its own. Plans "
                "of its fitted.toml can be compared."
            )
    return [each for each in results if isinstance(each, Run | Sweep)]
