"""The audit's rates as a classifier, and their limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .families import EXCHANGEABLE, PLANTED
from .judging import Result

ANSWERED = ("gap", "no gap")
UNDECIDED = ("too short", "not known")


@dataclass(frozen=True)
class Rate:
    name: str
    counted: list[int]  # The numbers of the jobs that it counts.
    others: list[int]  # The numbers of the other jobs that it is taken over.
    at_most: float | None = None
    at_least: float | None = None

    @property
    def total(self) -> int:
        return len(self.counted) + len(self.others)

    @property
    def is_missed(self) -> bool:
        if not self.total:
            return False
        share = len(self.counted) / self.total
        is_high = self.at_most is not None and share > self.at_most
        return is_high or (self.at_least is not None and share < self.at_least)

    @property
    def wrong(self) -> list[int]:
        """The jobs that count against its limit."""
        if self.at_least is not None:
            return self.others
        return self.counted if self.at_most is not None else []


def rates(results: Sequence[Result]) -> dict[str, Rate]:
    alike = [each for each in results if each.family == EXCHANGEABLE]
    planted = [each for each in results if each.family == PLANTED]
    answered = [each for each in planted if each.verdict in ANSWERED]
    starved = [each for each in results if each.is_starved]
    served = [each for each in results if each.is_served]
    usual = [each for each in results if each.is_built_in and each.rounds == 100]
    found = [
        _rate("False alarms, where clients are exchangeable", alike, _says("gap"), at_most=0.02),
        _rate("All-clears, where a group got under half", starved, _says("no gap"), at_most=0),
        _rate("Planted cause named, where answered", answered, _names_cause, at_least=0.95),
        _rate("Planted cause named, in all", planted, _names_cause),
        _rate("Too short, in all", results, _says("too short")),
        _rate("Not known, in all", results, _says("not known")),
        _rate("Too short, built-in at 100 rounds", usual, _says("too short")),
        _rate("Not known, built-in at 100 rounds", usual, _says("not known")),
        _rate("Either, built-in at 100 rounds", usual, _says(*UNDECIDED), at_most=0.1),
        _rate("Gaps, where the end point is over 90% of the due", served, _says("gap")),
        _rate("Crashes and unknown verdicts", results, _has_no_verdict, at_most=0),
    ]
    return {rate.name: rate for rate in found}


def report(results: Sequence[Result]) -> str:
    found = rates(results).values()
    lines = ["| Measure | Jobs | Rate | Limit | |", "|---|---|---|---|---|", *map(_row, found), ""]
    lines += [f"{rate.name}: see jobs {_listed(rate.wrong)}." for rate in found if rate.wrong]
    redraws = sum(each.redraws for each in results)
    seconds = sum(each.seconds for each in results) / len(results)
    lines.append(f"Jobs: {len(results)}. Redraws: {redraws}. Seconds a job: {seconds:.1f}.")
    return "\n".join(lines)


def _rate(
    name: str, among: Sequence[Result], counts: Callable[[Result], bool], **limit: float
) -> Rate:
    counted = [each.number for each in among if counts(each)]
    return Rate(name, counted, [each.number for each in among if not counts(each)], **limit)


def _says(*verdicts: str) -> Callable[[Result], bool]:
    return lambda result: result.verdict in verdicts


def _names_cause(result: Result) -> bool:
    return result.verdict == "gap" and result.largest_cause == result.cause


def _has_no_verdict(result: Result) -> bool:
    return result.verdict not in (*ANSWERED, *UNDECIDED)


def _row(rate: Rate) -> str:
    share = f"{len(rate.counted) / rate.total:.1%}" if rate.total else ""
    limit = ""
    if rate.at_most is not None:
        limit = f"at most {rate.at_most:.0%}"
    if rate.at_least is not None:
        limit = f"at least {rate.at_least:.0%}"
    mark = "missed" if rate.is_missed else ""
    return f"| {rate.name} | {len(rate.counted)} of {rate.total} | {share} | {limit} | {mark} |"


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers))
