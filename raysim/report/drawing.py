"""Draw a run's report. Matplotlib is loaded only then."""

from pathlib import Path
from typing import TYPE_CHECKING

from raysim.report.plots.loading import load_matplotlib

if TYPE_CHECKING:
    from raysim.audit.run import Run


def draw_report(folder: Path) -> "Run":
    load_matplotlib()
    from raysim.report.page import write_report

    return write_report(folder)
