"""What the plots have in common: colours, safe labels, and figures that need no pyplot."""

import io
import math
import os
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from raysim.audit.log_audit import LogAudit
from raysim.audit.run import Run
from raysim.report.plots.layout import LINE, Margins
from raysim.report.terminal.console import printable
from raysim.util.errors import InputError

# Okabe and Ito's colours, which stay apart for colour-blind readers, and then some.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F3C8D", "#8C6D31"),
    *("#11A579", "#B2182B", "#3969AC", "#80BA5A"),
)
GREY, INK = "#B8BDC4", "#23272D"
WIDTH = 9.0
_LONGEST_LABEL = 44


class Plot(Figure):
    """A figure that a notebook shows whether or not pyplot has been used."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Plot(figsize=(WIDTH, height), layout=Margins(rows, columns))
    grid = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title("", y=1)  # Or else every drawing measures the axes to place it.
        axes.set_axisbelow(True)
        axes.grid(color="#ECEEF1")
    return figure, list(grid.flat)


def legend(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    if handles:
        columns = max(
            1,
            len(names)
            if sum(map(len, names)) + 7 * len(names) < 105
            else 105 // (7 + max(map(len, names))),
        )
        rows, layout = math.ceil(len(names) / columns), figure.get_layout_engine()
        assert isinstance(layout, Margins)
        layout.legend_rows = rows
        figure.set_figheight(figure.get_figheight() + LINE * (rows - 1))
        figure.legend(handles, names, loc="upper center", ncols=columns, frameon=False)


def percent() -> FuncFormatter:
    return FuncFormatter(lambda share, _: f"{100 * share:.4g}%")


def label(name: object) -> str:
    """A user's name as matplotlib must be given it: `$` starts maths, and `_` hides an entry."""
    text = printable(str(name))
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 + 1 :]}"
    text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def run_names(runs: Sequence[Run | LogAudit]) -> list[str]:
    """The runs' own names; or, where those clash, as much of their paths as tells them apart."""
    if not runs:
        raise InputError("Give at least one run to plot.")
    names = [run.name for run in runs]
    if len(set(names)) == len(names):
        return names
    shared = os.path.commonpath([run.path.parent for run in runs])
    return [str(run.path.relative_to(shared)) for run in runs]


def colours(count: int) -> list[str]:
    """All different, however many there are."""
    if count <= 8:
        return [*COLOURS[:count]]
    return [to_hex(colormaps["turbo"](0.03 + 0.94 * at / (count - 1))) for at in range(count)]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]
