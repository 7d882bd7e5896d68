"""The `Run` that users hold: a folder's tables, and the audit read from them."""

from functools import cached_property

import pandas as pd

from raysim.audit import groups, summary
from raysim.audit.attackers import among_honest, honest_costs
from raysim.audit.verdict.evidence import Evidence, evidence_of
from raysim.audit.verdict.finding import Finding, Findings, findings_for
from raysim.audit.words.costs import cost_sentences
from raysim.audit.words.next_step import next_step
from raysim.audit.words.sentences import sentences
from raysim.results.folder import INFO, TWINS
from raysim.results.run import RunTables
from raysim.util.errors import InputError


class Run(RunTables):
    """The results of one run. Each table is a DataFrame, read when it is first used."""

    @property
    def name(self) -> str:
        """What reports call it: its setting in a sweep, or else its folder's name."""
        return str(self.info.get("name") or self.path.name)

    @property
    def twins(self) -> dict[str, "Run"]:
        """The finished twins, by name."""
        found = (Run(info.parent) for info in sorted(self.path.glob(f"{TWINS}/[!.]*/{INFO}")))
        return {twin.path.name: twin for twin in found if twin.status == "finished"}

    @property
    def finding(self) -> str:
        """Who was served worst and why, in plain words. A gap is followed by a command to try."""
        return " ".join([*sentences_of(self), *(next_step(self) if reports_gap(self) else ())])

    @property
    def summary(self) -> pd.Series:
        """The headline figures, by name."""
        figures = summary.summarise(self, self._findings, self._evidence, dict(self.twins))
        return pd.Series(figures, dtype=object)

    @cached_property
    def fifths(self) -> pd.DataFrame:
        """The funnel for fifths of the clients by rows, speed, availability and other traits."""
        return groups.fifths(self._final_clients)

    @property
    def causes(self) -> pd.DataFrame:
        """For each segment, the share that each cause gave it or took from it."""
        return groups.by_cause(self.audit.set_index("segment")).reset_index()

    def audit_by(self, by: "str | pd.Series", bins: int | None = None) -> pd.DataFrame:
        """The funnel for other groups than segments.

        Args:
            by: A column of `clients`, or a Series with a value for each client.
            bins: Cut a numeric column into this many ranges, with about equal numbers of clients.
        """
        return groups.audit_by(self._final_clients, by, bins)

    def time_to_accuracy(self, target: float) -> float:
        """Simulated seconds until an evaluation first reached `target`; NaN if none did."""
        return summary.time_to_accuracy(self.rounds, target)

    @cached_property
    def _evidence(self) -> Evidence:
        return evidence_of(self, self._final_clients)

    @cached_property
    def _findings(self) -> Findings:
        return findings_for(self._evidence)

    @property
    def _final_clients(self) -> pd.DataFrame:
        if self.clients.empty:
            raise InputError(f"{self.path}: has no audit, as its status is {self.status}.")
        return self.clients


def finding_of(run: Run) -> Finding:
    """The finding in full, for the reports."""
    return run._findings.leading


def funnel_like(run: Run, finding: Finding) -> pd.DataFrame:
    """This run's funnel for the groups of a finding, which may be another run's."""
    members, clients = finding.members, among_honest(run, run.clients)
    if finding.by == "segment":
        return among_honest(run, run.audit).set_index("segment")
    if not finding.is_split or members is None:
        fifths = run.fifths if clients is run.clients else groups.fifths(clients)
        return fifths[fifths["by"] == finding.by].set_index("group")
    if len(members) != len(clients):
        return finding.funnel.iloc[:0]
    return groups.split(clients, members, finding.worst)


def sentences_of(run: Run) -> list[str]:
    """The finding, but for its next command."""
    finding, said = finding_of(run), sentences(run._findings, run._evidence)
    is_named = finding.by == "segment" and finding.is_real and not run._findings.last_straw
    segment = finding.worst if is_named else None
    return said + (cost_sentences([honest_costs(run)], segment) if len(run.costs) else [])


def gap_of(run: Run) -> Finding | None:
    """The finding about the worst-served group, if some group has a lasting gap."""
    findings = run._findings
    return next((f for f in (findings.leading, findings.classes) if f and f.is_real), None)


def reports_gap(run: Run) -> bool:
    return bool(gap_of(run) or run._findings.last_straw)
