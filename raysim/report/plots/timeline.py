"""One round, client by client."""

import numpy as np
from matplotlib.figure import Figure

from raysim.audit.run import Run
from raysim.report.plots import style
from raysim.report.plots.style import GREY, INK, label
from raysim.results.tables import OUTCOMES
from raysim.util.errors import InputError

MOST_CLIENTS = 40
_COLOURS = ("#0072B2", "#56B4E9", "#E69F00", "#7F3C8D", "#23272D", "#D55E00", "#009E73", "#CC79A7")


def timeline(run: Run, round: int | None = None) -> Figure:
    """What became of each invited client; by default in a round with many kinds of outcome."""
    rounds = run.rounds.set_index("round")
    if round is None and len(rounds):
        round = 1 + int(np.argmax((rounds[OUTCOMES] > 0).sum(axis=1)))
    if round is None or round not in rounds.index:
        raise InputError(f"There is no round {round or 1}: the run has {len(rounds):,}.")
    start, end, deadline = (float(rounds[name][round]) for name in ("start", "end", "deadline"))
    cohort = run.updates[run.updates["round"] == round].sort_values(["seconds_needed", "seconds"])
    if cohort.empty:
        raise InputError(f"Round {round} invited nobody.")
    shown = cohort.iloc[np.linspace(0, len(cohort) - 1, min(len(cohort), MOST_CLIENTS)).astype(int)]
    places = np.arange(len(shown))

    figure, (axes,) = style.panels(1.7 + 0.19 * len(shown))
    axes.barh(places, shown["seconds_needed"], 0.2, color=GREY, label="time needed")
    for outcome, shade in zip(OUTCOMES, _COLOURS, strict=True):
        if (these := (shown["outcome"] == outcome).to_numpy()).any():
            axes.barh(places[these], shown["seconds"][these], 0.7, color=shade, label=outcome)
    streaming = run.info.get("asynchronous", "fedbuff" in run.job["algorithm"]["name"])
    streaming |= bool(cohort["staleness"].any())
    if deadline != end - start and not streaming:
        axes.axvline(end - start, color=INK, linestyle=":", label="round closed")
    if not np.isnan(deadline):
        axes.axvline(deadline, color=INK, label="deadline")
    # A client that needs an hour must not squash the round into a line.
    reach = float(np.nanmax([deadline, shown["seconds"].max() if streaming else end - start]))
    axes.set_xlim(0, 1.05 * min(max(reach, shown["seconds_needed"].max()), 2 * reach) or 1)
    names = run.clients["name"].to_numpy()[shown["client"]]
    axes.set_yticks(places, [label(name) for name in names], fontsize=9)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)
    some = f" ({len(shown)} of its {len(cohort):,} clients)" if len(shown) < len(cohort) else ""
    since = "each client's own start, in" if streaming else "the start of"
    axes.set_xlabel(f"seconds from {since} round {round}{some}")
    style.legend(figure, axes)
    return figure
