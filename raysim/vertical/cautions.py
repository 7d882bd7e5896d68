"""What the user should know before trusting the completed tables."""

from collections.abc import Iterator

from raysim.job.schema.completion import CompletionJob
from raysim.util.errors import some_of
from raysim.vertical.messages import Check, Tally
from raysim.vertical.neighbours.check import FEWEST_HIDDEN
from raysim.vertical.plan import Pair
from raysim.vertical.protocol import Findings

_FAR = 2  # times the reach of the donor's own people


def warnings_of(job: CompletionJob, findings: Findings) -> Iterator[str]:
    for site, description in findings.descriptions.items():
        if description.empty:
            empty = some_of(description.empty)
            yield f"{site} has no value in {empty}, so counts as not holding it."
    if not findings.pairs:
        yield "Every site has every column already, so nothing was filled."
    for pair, tally, check in findings.pairs:
        for sentence in (
            *_people(job, pair, tally, check),
            *_columns(job, findings, pair, tally, check),
        ):
            yield f"{pair.site} from {pair.donor}: {sentence}"
        if (people := findings.descriptions[pair.donor].people) < job.neighbours and tally.filled:
            yield (
                f"{pair.donor} has fewer people ({people:,}) than the job's neighbours, so all of "
                "them are used as neighbours."
            )


def _people(job: CompletionJob, pair: Pair, tally: Tally, check: Check) -> Iterator[str]:
    if not tally.matched:
        yield (
            f"no person is at both sites. If some should be, write {job.id_column} alike at both: "
            "007, 7 and 7.0 are three people."
        )
    if tally.unplaced:
        yield (
            f"{tally.unplaced:,} of {tally.filled:,} filled rows have no shared value that tells "
            "donors apart. They got the mean or the commonest category, and no distance."
        )
    is_judged = any(score.hidden >= FEWEST_HIDDEN for score in check.scores)
    if is_judged and tally.filled >= FEWEST_HIDDEN and tally.distance > _FAR * check.reach:
        yield (
            f"the filled people lie far from their neighbours: {tally.distance:.3g} at the median, "
            "where 90% of the people whose values were hidden as a test lie within "
            f"{check.reach:.3g}. Their errors may be larger than those shown. Do the shared "
            "columns have the same units and spellings?"
        )


def _columns(
    job: CompletionJob, findings: Findings, pair: Pair, tally: Tally, check: Check
) -> Iterator[str]:
    names = findings.plan.names
    if tally.unfamiliar:
        unfamiliar = some_of([names[key] for key in tally.unfamiliar])
        yield (
            f"most filled people have a value of {unfamiliar} that no donor has, so their errors "
            "may be larger than those shown. Spell the values alike at both sites."
        )
    binary = [names[score.column] for score in check.scores if score.binary]
    if binary and tally.filled and job.neighbours > 1:
        yield (
            f"0 and 1 were averaged in {some_of(binary)}. For a majority vote, list each such "
            "column in categories."
        )
    judged = {score.column: score for score in check.scores if score.hidden >= FEWEST_HIDDEN}
    if unjudged := [names[key] for key in pair.estimated if key not in judged]:
        yield f"too few values are known to tell whether neighbours help with {some_of(unjudged)}."
    # Nothing can beat the mean of a constant.
    if weak := [names[key] for key, each in judged.items() if not each.helps and each.baseline]:
        yield (
            f"the shared columns are too weak to help with {some_of(weak)}. On hidden values, "
            "neighbours did not clearly beat filling with the mean or the commonest category."
        )
