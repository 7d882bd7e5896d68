"""Every setting that `raysim advise` tried: how fair it is, against its time and its bytes."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from raysim.audit.advice import Advice
from raysim.report.plots import style
from raysim.report.text.advice import is_planned

_TITLES = {"seconds": "simulated time", "bytes": "bytes sent", "steps": "steps on the devices"}


def trade_off(advice: Advice, price: str) -> Figure:
    """`price` is a column of the advice's table."""
    table = advice.table.dropna(subset="distance")
    multiple = table[price].clip(lower=1e-9) / max(table[price].iloc[0], 1e-9)
    is_own, is_trained = table["changes"] == 0, table["seeds"] > 0
    plain = ~is_own & ~table["is_best"]
    tried = "planned on more seeds" if is_planned(advice) else "trained"
    kinds = [
        ("past a limit", plain & ~table["within_limits"], "x", style.GREY, 24),
        ("screened", plain & table["within_limits"] & ~is_trained, "o", style.GREY, 24),
        (tried, plain & table["within_limits"] & is_trained, "o", style.colour(0), 36),
        ("the job as it is", is_own, "s", style.INK, 56),
        ("advised", table["is_best"] & ~is_own, "*", style.colour(1), 220),
    ]
    figure, (axes,) = style.panels(3.4)
    for name, rows, marker, colour, size in kinds:
        if rows.any():
            x, y = multiple[rows], table["distance"][rows]
            axes.scatter(x, y, size, colour, marker=marker, label=name, clip_on=False, zorder=3)
    if multiple.max() > 8 * multiple.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif multiple.max() < 1.2 * multiple.min():  # Or else a trifle would look like a trade-off.
        axes.set_xlim(0.8 * multiple.min(), 1.2 * multiple.max())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_ylim(bottom=0)
    axes.set(xlabel=f"{_TITLES[price]}, relative to the job as it is", ylabel="distance from fair")
    style.legend(figure, axes)
    return figure
