"""Draw a run's report. Matplotlib is loaded only then."""

from pathlib import Path

from raysim.report.plots.loading import load_matplotlib


def draw_report(folder: Path) -> None:
    load_matplotlib()
    from raysim.report.page import write_report

    write_report(folder)
