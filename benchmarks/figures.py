"""From the trials' raw figures to Markdown tables, and the check that the accuracies agree."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

WARM_UP = 2  # rounds
GUESSING = 0.2  # Twice chance. Below it, trainers that learn nothing would agree too.


@dataclass(frozen=True)
class Trial:
    """One contestant's run of one workload."""

    workload: str
    contestant: str
    repeat: int
    seconds: list[float]  # of each round; the first is counted from the command's start
    evaluated: list[int]  # the rounds, from 1, whose seconds include an evaluation
    scored: int  # the round after which accuracies are compared
    accuracy: float | None  # None if it stopped before that round, or is not federated
    peak_mib: float
    sampling_seconds: float  # the CPU time that measuring the memory took

    @property
    def round_ms(self) -> float:
        """The mean, so that the rounds during which raysim writes its tables count."""
        later = enumerate(self.seconds[WARM_UP:], WARM_UP + 1)
        return 1000 * statistics.mean(each for at, each in later if at not in self.evaluated)


Figure = Callable[[Trial], float | None]


def tables(trials: list[Trial]) -> str:
    ratio, ours = _over_raysim(trials), any(each.contestant == "raysim" for each in trials)
    federated = [each for each in trials if each.contestant != "pooled"]
    peers = [each for each in federated if ours and each.contestant not in ("raysim", "in-process")]
    pooled = [each for each in trials if ours and each.contestant == "pooled"]
    scored = ", ".join(dict.fromkeys(f"{each.scored} for {each.workload}" for each in trials))
    parts = [
        _table("Steady time per round, ms", trials, lambda each: each.round_ms, 1),
        _table("A peer's time per round ÷ raysim's", peers, ratio, 2),
        _table("raysim's time per round ÷ pooled training's", pooled, lambda t: 1 / ratio(t), 2),
        _table("Seconds to the end of the first round", federated, lambda t: t.seconds[0], 1),
        _table("Peak summed PSS, MiB", federated, lambda each: each.peak_mib, 0),
        _table(f"Test accuracy after round {scored}", federated, lambda each: each.accuracy, 3),
    ]
    return "\n".join(["Each cell is the median over the repeats, and their range.\n", *parts])


def against_floors(trials: list[Trial], floors: dict[str, float]) -> str:
    """A table of pfl's time per round over raysim's, beside the least that it should be."""
    if not {"raysim", "pfl"} <= {each.contestant for each in trials}:
        return ""
    lines = [["Workload", "pfl ÷ raysim", "Floor", "The median reaches it"], ["---"] * 4]
    for workload, row in _grouped(trials, _over_raysim(trials)).items():
        ratios, floor = row["pfl"], floors[workload]
        is_reached = statistics.median(ratios) >= floor
        lines.append([workload, spread(ratios, 2), f"{floor:g}", "yes" if is_reached else "no"])
    return _markdown("Against the floors", lines)


def disagreements(trials: list[Trial], tolerance: float) -> list[str]:
    """A line for each workload whose median accuracies are too far apart, or too low to tell."""
    faults = []
    for workload, row in _grouped(trials, lambda each: each.accuracy).items():
        medians = {name: statistics.median(values) for name, values in row.items()}
        told = ", ".join(f"{name} {value:.3f}" for name, value in medians.items())
        if max(medians.values()) < GUESSING:
            faults.append(f"{workload}: too few rounds to compare the accuracies: {told}.")
        elif max(medians.values()) - min(medians.values()) > tolerance:
            faults.append(f"{workload}: the accuracies differ by more than {tolerance}: {told}.")
    return faults


def _over_raysim(trials: list[Trial]) -> Callable[[Trial], float]:
    """A trial's time per round over raysim's in the same repeat."""
    ours = {
        (each.workload, each.repeat): each.round_ms
        for each in trials
        if each.contestant == "raysim"
    }
    return lambda trial: trial.round_ms / ours[trial.workload, trial.repeat]


def _grouped(trials: list[Trial], figure: Figure) -> dict[str, dict[str, list[float]]]:
    """The repeats' values, by workload and contestant."""
    rows: dict[str, dict[str, list[float]]] = {}
    for trial in trials:
        if (value := figure(trial)) is not None:
            rows.setdefault(trial.workload, {}).setdefault(trial.contestant, []).append(value)
    return rows


def _table(title: str, trials: list[Trial], figure: Figure, digits: int) -> str:
    if not trials:
        return ""
    names = list(dict.fromkeys(each.contestant for each in trials))
    lines = [["Workload", *names], ["---"] * (1 + len(names))]
    for workload, row in _grouped(trials, figure).items():
        cells = [spread(row[name], digits) if name in row else "" for name in names]
        lines.append([workload, *cells])
    return _markdown(title, lines)


def _markdown(title: str, lines: list[list[str]]) -> str:
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def spread(values: list[float], digits: int) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"
