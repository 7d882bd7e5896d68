"""Read who was invited to each round, and what became of them, from an NVFlare server's log."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from raysim.util.errors import InputError, some_of

_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}"
_LINE = re.compile(rf"({_TIME}) - (\S+) - [A-Z]+ - (?:(\[identity=[^\]]*\]) -(?: |$))?(.*)")
_SIGNATURE = re.compile(
    rf"^{_TIME} - (?:\S+ - [A-Z]+ - \[identity=|(?:CoreCell|conn_manager|SimulatorRunner) - )"
    r'|^\{"asctime": "[^"]*", .*"fullName": "nvflare\.',
    re.MULTILINE,
)
_CONTEXT = re.compile(r"(\w+)=([^,\]]*)")
# The messages that matter, by kind. The first group is the subject: a site, a task or a round.
_MESSAGES = {
    "job": r"Server runner starting",
    "workflow": r"starting workflow ",
    "joined": r"Client: New client (\S+)@\S+ joined",
    "round": r"[-\s]*Round (\d+) started\.",
    "targets": r"Sending task (\S+) to (\[.*\]|all clients)",
    "scheduled": r"scheduled task (\S+)",
    "assigned": r"assigned task to client (.+): name=(\S+), id=(\S+)",
    "arrived": r"got result from client (.+) for task: name=(\S+), id=(\S+)",
    "processed": r"finished processing client result",
    "accepted": r"Contribution from .+ ACCEPTED by the aggregator",
    "refused": r"Contribution from .+ REJECTED by|Ignore the result from |Result from .+ is bad"
    r"|Empty result from client |Failed to convert result from |Unsuccessful callback ",
    "stale": r"task is already finished - submission dropped|Result of unknown task ",
    "closed": r"task (\S+) exit with status (?:TaskCompletionStatus\.)?(\w+)",
    "lost": r"(?:client|Client) (.+) is (?:placed on dead client watch list|deemed disconnected)",
    "found": r"Client (.+) is (?:removed from watch list|reconnected)",
    "aborted": r"asked to abort|Aborting current RUN",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _MESSAGES.items()}
_ANY = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _MESSAGES.items()))
_TASK_KINDS = {"scheduled", "assigned", "arrived", "closed"}
# What became of a site that had not answered, by the status with which the round's task ended.
_UNANSWERED = {"OK": "surplus", "TIMEOUT": "late", "CLIENT_DEAD": "dropped"}
_SIMULATED_JOB = "simulate_job"
_RIGHT_FILE = (
    "Give the log.txt or log.json of one job on the server, at the level INFO. It is in the "
    "workspace folder of the job's downloaded result, or in the simulator's server folder."
)


@dataclass(frozen=True)
class ServerLog:
    table: pd.DataFrame  # round, client, outcome, selected_at, ended_at
    clients: list[str]  # every site of the job that the log names
    notes: list[str]


def is_server_log(head: str) -> bool:
    """Whether a file that starts with this text was written by NVFlare's logging."""
    return _SIGNATURE.search(head.removeprefix("\ufeff")) is not None


def read(files: Sequence[tuple[str, Iterable[str]]]) -> ServerLog:
    """One job's rounds, from its log files, each given as its name and its lines."""
    events = _in_order([list(_events(name, lines)) for name, lines in files])
    _refuse_several_jobs(events)
    job = _Job(events)
    if not any(job.invited(each) for each in job.rounds):
        raise InputError(
            f"{some_of([name for name, _ in files])}: this NVFlare log has no training round. "
            f"{_RIGHT_FILE}"
        )
    table = pd.DataFrame(
        [row for each in job.rounds for row in job.rows(each)],
        columns=["round", "client", "outcome", "selected_at", "ended_at"],
    )
    for column in ("selected_at", "ended_at"):
        times = pd.to_datetime(table[column], format="%Y-%m-%d %H:%M:%S,%f", errors="coerce")
        table[column] = times.astype("datetime64[ns]")
    return ServerLog(table, sorted(job.sites), job.notes(set(table["outcome"])))


@dataclass(frozen=True, slots=True)
class _Event:
    """A message that matters. Its copies in log.txt and log.json are equal."""

    time: str
    kind: str
    words: tuple[str, ...]
    job: str
    task_id: str
    return_code: str
    file: str = field(compare=False)
    line: int = field(compare=False)

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"


def _records(name: str, lines: Iterable[str]) -> Iterator[tuple[int, str, str, str]]:
    """The line number, time, context and message of each record, from text or from JSON lines."""
    is_json, broken, banner = None, 0, None
    for number, raw in enumerate(lines, 1):
        line = raw.lstrip("\ufeff").rstrip()
        if not line:
            continue
        if broken:  # Only the last line may be cut short, as when the server is still writing.
            raise InputError(
                f"{name}, line {broken}: this is not a record of NVFlare's log.json. "
                "Remove the line, or give the log.txt beside it."
            )
        if is_json is None:
            is_json = line.startswith("{")
        if is_json:
            try:
                record = json.loads(line)
                time, message = str(record["asctime"]), str(record["message"])
            except (ValueError, KeyError, TypeError):
                broken = number
            else:
                yield number, time, str(record.get("fl_ctx", "")), message
        elif match := _LINE.match(line):
            time, context, message = match[1], match[3] or "", match[4]
            banner = None if message else (time, context)
            yield number, time, context, message
        elif banner:  # FedAvg announces a round on the lines below an empty message.
            yield number, *banner, line


def _events(name: str, lines: Iterable[str]) -> Iterator[_Event]:
    for number, time, context, message in _records(name, lines):
        if (found := _ANY.match(message)) and (kind := found.lastgroup):
            first = _ANY.groupindex[kind]
            words = found.groups()[first : first + _PATTERNS[kind].groups]
            about = dict(_CONTEXT.findall(context))
            job, task_id, code = (about.get(key, "") for key in ("run", "task_id", "peer_rc"))
            yield _Event(time, kind, words, job, task_id, code, name, number)


def _in_order(files: list[list[_Event]]) -> list[_Event]:
    """Join rotated files, and count once what two of them both hold.

    Files are sorted and lines are not, since local time runs backwards when summer time ends.
    """
    on_tasks = [each.time for events in files for each in events if each.kind in _TASK_KINDS]

    def is_extract(events: list[_Event]) -> bool:
        """Like log_fl.txt, which covers the time of some tasks and says nothing of them."""
        return not any(each.kind in _TASK_KINDS for each in events) and any(
            events[0].time < time < events[-1].time for time in on_tasks
        )

    whole = [events for events in files if events and not is_extract(events)]
    whole.sort(key=lambda events: (events[0].time, events[-1].time))
    return list(dict.fromkeys(each for events in whole for each in events))


def _refuse_several_jobs(events: list[_Event]) -> None:
    first = None
    for event in events:
        # The simulator gives all its jobs one name.
        is_rerun = event.kind == "job" and event.job == _SIMULATED_JOB
        if first and event.job and (event.job != first.job or is_rerun):
            raise InputError(
                f"{event.place}: a second NVFlare job ({event.job}) starts here, after the one "
                f"at {first.place} ({first.job}). Audit one job at a time. {_RIGHT_FILE}"
            )
        if event.job and not first:
            first = event


@dataclass(slots=True)
class _Task:
    """One site's copy of a round's task."""

    round: "_Round"
    arrived_at: str | None = None
    is_in_time: bool = False
    verdict: str | None = None  # complete or failed


@dataclass
class _Round:
    number: int
    started_at: str
    targets: list[str] | None  # None for all the job's sites
    tasks: dict[str, _Task] = field(default_factory=dict)  # by site
    closed_at: str | None = None
    status: str | None = None
    lost: frozenset[str] = frozenset()  # the sites that were reported dead as it closed


class _Job:
    """Replays the events. Each broadcast of the training task is a round."""

    def __init__(self, events: list[_Event]) -> None:
        kinds = {each.kind for each in events}
        self.rounds: list[_Round] = []
        self.sites: set[str] = set()
        self.task_name = _training_task(events)
        self.has_start = "job" in kinds
        self.has_numbers = "round" in kinds
        # ScatterAndGather names no targets, as it always broadcasts to all.
        self.is_to_all = "accepted" in kinds
        self.is_simulated = any(each.job == _SIMULATED_JOB for each in events)
        self.quirks: Counter[str] = Counter()
        self.current: _Round | None = None
        self.tasks: dict[str, _Task] = {}  # by id
        self.lost: set[str] = set()
        self.targets: str | None = None
        self.announced: int | None = None  # this workflow's last "Round N started"
        self.is_announcement_used = False
        self.offset = 0
        for event in events:
            self.follow_round(event)
            self.follow_site(event)

    def follow_round(self, event: _Event) -> None:
        match event.kind, event.words:
            case (("job" | "workflow"), _):
                self.current = self.announced = None
            case "aborted", _:
                self.current = None
            case "round", (number,):
                if self.announced is not None and int(number) > self.announced + 1:
                    # The close that was read last may be that of a round in the missing part.
                    self.quirks["gaps"] += 1
                    if self.rounds:
                        self.rounds[-1].status = None
                self.current, self.announced, self.is_announcement_used = None, int(number), False
            case "targets", (task, targets):
                self.sites.update(_names(targets))
                if task == self.task_name:
                    self.targets = targets
            case "scheduled", (self.task_name,):
                self.start_round(event)
            case "closed", (self.task_name, status) if self.current:
                self.current.closed_at, self.current.status = event.time, status
                self.current.lost, self.current = frozenset(self.lost), None

    def start_round(self, event: _Event) -> None:
        said, self.targets = self.targets, None
        if self.current or (self.announced is not None and self.is_announcement_used):
            raise InputError(
                f"{event.place}: the task {self.task_name} is sent a second time in one round, as "
                "in a cyclic or asynchronous workflow. raysim reads workflows that broadcast once "
                "a round, such as FedAvg and ScatterAndGather. If this is one of them, a rotated "
                "file is missing: give all of them."
            )
        following = self.rounds[-1].number + 1 if self.rounds else 0
        if self.announced is not None:
            if self.announced + self.offset < following:
                self.offset = following - self.announced
            number = self.announced + self.offset
        elif self.has_numbers and not self.has_start and not self.rounds:
            return  # The line with this round's number is in a file that was not given.
        else:
            number = following
            self.quirks["unnumbered"] += 1
        is_to_all = self.is_to_all if said is None else said == "all clients"
        self.current = _Round(number, event.time, None if is_to_all else _names(said or ""))
        self.rounds.append(self.current)
        self.is_announcement_used = True

    def follow_site(self, event: _Event) -> None:
        task = self.tasks.get(event.task_id)
        match event.kind, event.words:
            case "joined", (site,) if self.is_simulated:  # A real server's may be in other jobs.
                self.sites.add(site)
            case "lost", (site,):
                self.sites.add(site)
                self.lost.add(site)
            case "found", (site,):
                self.lost.discard(site)
            case "assigned", (site, name, task_id):
                self.sites.add(site)
                self.lost.discard(site)
                if self.current and name == self.task_name:
                    task = self.current.tasks.setdefault(site, _Task(self.current))
                    self.tasks[task_id] = task
            case "arrived", (site, _, task_id):
                self.sites.add(site)
                if (task := self.tasks.get(task_id)) and not task.arrived_at:
                    task.arrived_at, task.is_in_time = event.time, task.round is self.current
            case "accepted", _ if task:
                # ScatterAndGather still takes an update between the close and the aggregation.
                task.verdict, task.is_in_time = "complete", True
            case "refused", _ if task and not task.verdict:
                task.verdict, task.is_in_time = "failed", task.round is self.current
            case "stale", _ if task and not task.verdict:
                task.is_in_time = False
            case "processed", _ if task and not task.verdict:
                task.verdict = "complete" if event.return_code in ("", "OK") else "failed"

    def invited(self, each: _Round) -> list[str]:
        return sorted({*(self.sites if each.targets is None else each.targets), *each.tasks})

    def rows(self, each: _Round) -> Iterator[tuple[int, str, str, str, str | None]]:
        for site in self.invited(each):
            task = each.tasks.get(site)
            if each.status not in _UNANSWERED:
                outcome, ended_at = "open", None
            elif task and task.is_in_time:
                outcome, ended_at = task.verdict or "failed", task.arrived_at
            elif site in each.lost or each.status == "CLIENT_DEAD":
                outcome, ended_at = "dropped", None
            else:
                outcome, ended_at = _UNANSWERED[each.status], each.closed_at
                self.quirks["unfetched"] += task is None
            yield each.number, site, outcome, each.started_at, ended_at

    def notes(self, outcomes: set[str]) -> list[str]:
        notes = [
            "NVFlare's log does not show the sites' rows, steps or weights, or when they were "
            "online. Its times are by the server's clock, and name no time zone."
        ]
        if not self.is_simulated:
            notes.append(
                "NVFlare's log of a job names only the sites that were sampled, fetched a task or "
                "were reported dead. Any other site is known only from a roster."
            )
        if outcomes & {"late", "surplus"}:
            notes.append(
                "A site that had not answered is late if the round timed out, and surplus if it "
                "closed with enough answers. It may have been lost and not yet reported dead."
            )
        if self.quirks["unfetched"]:
            notes.append(
                f"In {self.quirks['unfetched']:,} of the late or surplus invitations the site "
                "never fetched its task. The log does not show whether it was busy or offline."
            )
        if not self.has_start:
            notes.append(
                "The log begins after the job did, so earlier rounds may be missing. They are in "
                "the rotated files, such as log.txt.1."
            )
        if self.quirks["gaps"]:
            notes.append(
                "The log skips some rounds, as when a rotated file is missing. The round before "
                "each gap counts as never closed."
            )
        if self.quirks["unnumbered"]:
            notes.append(
                f"The workflow does not log round numbers, so each broadcast of {self.task_name} "
                "counts as a round."
            )
        if self.offset:
            notes.append(
                "The job's round numbers start again, so its later rounds are renumbered to follow "
                "the earlier ones."
            )
        return notes


def _training_task(events: list[_Event]) -> str | None:
    """The task named train, or else the first that a round sends."""
    first, has_begun = None, False
    for event in events:
        has_begun |= event.kind == "round"
        if event.kind == "scheduled" and event.words == ("train",):
            return "train"
        if event.kind == "scheduled" and has_begun and not first:
            first = event.words[0]
    return first


def _names(listed: str) -> list[str]:
    return re.findall(r"'([^']+)'", listed)
