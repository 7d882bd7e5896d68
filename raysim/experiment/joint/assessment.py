"""What is measured once a joint run's rounds are over: its audit's scores, and its comparisons."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from raysim.job.schema.joint import JointJob
from raysim.joint.absences import cost_of_absence
from raysim.joint.protocol import Matched, on_test_people
from raysim.joint.results.history import Row, test_columns
from raysim.joint.results.tables import PREDICTIONS, file_of
from raysim.joint.sites.messages import Score
from raysim.joint.timeline import JointRoundLog
from raysim.report.terminal.console import printable
from raysim.util.errors import InputError
from raysim.vertical.protocol import Sites

_METHODS = ("alone", "completion", "joint", "pooled")


@dataclass
class Assessment:
    final: Score | None = None
    sites: dict[str, Row] = field(default_factory=dict)  # more columns for the table of sites
    comparison: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def assess(
    matched: Matched,
    sites: Sites,
    logs: Sequence[JointRoundLog],
    final: Score,
    folder: Path,
    say: Callable[[str], None],
) -> Assessment:
    """The sites' models must have been saved, as measuring a cost replaces them."""
    job, found = matched.job, Assessment(final)
    on_test_people(job, sites, "write_predictions", folder / file_of(PREDICTIONS))
    for site in job.sites:
        without: Score = on_test_people(job, sites, "score", site)
        found.sites[site] = {"loss_without": without.loss, "accuracy_without": without.accuracy}
    for site in job.sites if "absences" in job.compare else ():
        if any(log.outcomes[site] != "complete" for log in logs):
            say(f"Training again with {printable(site)} taking part in every round.")
            cost = cost_of_absence(job, sites, logs, site)
            found.sites[site] |= {
                "cost_loss": cost.loss,
                "cost_error": cost.error,
                "cost_accuracy": cost.accuracy,
            }
    found.comparison = [
        {"method": "joint", "people": matched.enrolment.train} | test_columns(final)
    ]
    if methods := [method for method in _METHODS if method in job.compare]:
        say(f"Training for the comparison: {', '.join(methods)}.")
        _add_baselines(found, job, methods, len(logs))
    return found


def _add_baselines(found: Assessment, job: JointJob, methods: Sequence[str], rounds: int) -> None:
    from raysim.joint.baselines import Baselines
    from raysim.joint.sites.networks import one_thread

    baselines = Baselines(job, rounds)
    for method in methods:
        try:
            with one_thread():
                trained = getattr(baselines, method)()
        except InputError as error:  # Sites can train jointly and have no column to complete by.
            found.notes.append(f'The comparison leaves out "{method}": {error}')
        else:
            row = {"method": method, "people": trained.people} | test_columns(trained.score)
            found.comparison.append(row)
    found.comparison.sort(key=lambda row: _METHODS.index(row["method"]))
