"""The order of the messages. The caller opens only descriptions, counts and scores."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Protocol

from raysim.job.schema.completion import CompletionJob
from raysim.vertical.messages import Check, Description, Tally
from raysim.vertical.plan import Pair, Plan, plan_of


class Sites(Protocol):
    def send(self, site: str, method: str, *arguments: Any) -> Any:
        """Start a method of `Site`. Its sealed result can be opened, or sent on as an argument."""

    def open(self, sealed: Sequence[Any]) -> list[Any]:
        """Wait for results. The first of them that failed raises."""


@dataclass(frozen=True)
class Findings:
    descriptions: dict[str, Description]
    plan: Plan
    pairs: list[tuple[Pair, Tally, Check]]


def exchange(job: CompletionJob, sites: Sites) -> Findings:
    """Leave each site with its completed table. A step goes to all sites before the next does."""
    read = sites.open([sites.send(name, "read", job, name) for name in job.sites])
    descriptions = dict(zip(job.sites, read, strict=True))
    plan = plan_of(job, descriptions)

    def step(pairs: list[Pair], party: str, method: str, *messages: list[Any]) -> list[Any]:
        return [
            sites.send(getattr(pair, party), method, *own)
            for pair, *own in zip(pairs, *messages, strict=True)
        ]

    # True values come first, from every site, so that nothing known anywhere is estimated.
    for pairs in _turns(plan.pairs.values()):
        replies = [None] * len(pairs)
        if job.matching == "psi":
            replies = step(pairs, "donor", "reblind", step(pairs, "site", "blind"))
        blocks = step(pairs, "donor", "look_up", pairs, step(pairs, "site", "hash", replies))
        sites.open(step(pairs, "site", "take_block", pairs, blocks))

    true_only = [pair for own in plan.pairs.values() for pair in own if not pair.estimated]
    counts = sites.open(step(true_only, "site", "count", true_only))
    found = [
        (pair, tally, Check([], math.nan)) for pair, tally in zip(true_only, counts, strict=True)
    ]
    for pairs in _turns([each for each in own if each.estimated] for own in plan.pairs.values()):
        questions = step(pairs, "site", "ask", pairs)
        answers = step(pairs, "donor", "answer", pairs, questions)
        checks = step(pairs, "donor", "check", pairs, questions)
        tallies = step(pairs, "site", "take_answer", pairs, answers)
        found += zip(pairs, sites.open(tallies), sites.open(checks), strict=True)
    order = [pair for own in plan.pairs.values() for pair in own]
    found.sort(key=lambda each: order.index(each[0]))
    return Findings(descriptions, plan, found)


def _turns(by_site: Iterable[list[Pair]]) -> Iterator[list[Pair]]:
    """Every site with its first donor, then with its second, and so on."""
    for pairs in zip_longest(*by_site):
        yield [pair for pair in pairs if pair]
