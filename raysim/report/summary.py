"""What a run ends with: who was heard, how well each is served, and where the results are."""

from pathlib import Path

from raysim.fleet.ticks import describe
from raysim.report.terminal import console, count, number, print_table, printable
from raysim.results.run import Run
from raysim.results.tables import OUTCOMES


def print_summary(run: Run) -> None:
    out, rounds = console(), run.rounds
    if len(rounds):
        totals = {outcome: int(rounds[outcome].sum()) for outcome in OUTCOMES}
        outcomes = ", ".join(f"{total:,} {outcome}" for outcome, total in totals.items() if total)
        out.print(f"{count(len(rounds), 'round')} in {describe(rounds['end'].iloc[-1])} simulated.")
        out.print(f"Updates: {outcomes}.")
        _print_segments(run)
    if reason := run.info.get("ended_early"):
        out.print(f"The run ended early. {printable(reason)}")
    for note in run.info["notes"]:
        out.print(f"Note: {printable(note)}")
    out.print(f"Results are in {shown_path(run.path)}")


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)


def _print_segments(run: Run) -> None:
    last, by_segment = run.rounds.iloc[-1], run.clients.groupby("segment", sort=False)
    totals = by_segment[["fair_share", "effective_weight"]].sum()
    totals["effective_weight"] /= totals["effective_weight"].sum()
    has_accuracy = run.rounds["test_accuracy"].notna().any()
    metric, form = ("accuracy", ".3f") if has_accuracy else ("loss", ".4g")
    scores = run.segments[run.segments["round"] == last["round"]].set_index("segment")
    totals["score"], totals["clients"] = scores[f"test_{metric}"], by_segment.size()
    rows = [
        (str(name), f"{size:,}", f"{fair:.1%}", number(effective, ".1%"), number(score, form))
        for name, fair, effective, score, size in totals.itertuples()
    ]
    print_table(("segment", "clients", "fair share", "effective share", metric), rows)
    console().print(f"Overall {metric}: {number(last[f'test_{metric}'], form)}")
