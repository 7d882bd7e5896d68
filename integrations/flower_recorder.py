"""Record whom a Flower strategy invited to train and what became of them, for `raysim audit`.

Copy this file beside your server's code. It does not need raysim.

    from flower_recorder import record

    strategy = record(FedAvg(), "/var/log/federation")

A client may give a name that outlasts its node id, as "client-name" in a ConfigRecord of its reply
or, with the older API, in its fit metrics.

The folder gets log.csv, roster.csv and online.csv, and nodes.csv to remember which node is which
client. A later run adds to them. Only one server may write to a folder at a time.
"""

from __future__ import annotations

import csv
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from flwr.app import Message
    from flwr.common import FitIns, FitRes
    from flwr.server import ClientManager
    from flwr.server.client_proxy import ClientProxy
    from flwr.serverapp import Grid

Strategy = TypeVar("Strategy")

NAME_KEY = "client-name"
LOG_COLUMNS = ["round", "client", "outcome", "selected_at", "ended_at"]
# The codes of the error replies that the SuperLink makes up for a node that did not answer.
MESSAGE_UNAVAILABLE, REPLY_EXPIRED, NODE_UNAVAILABLE = 3, 4, 5


def record(strategy: Strategy, folder: str | os.PathLike[str]) -> Strategy:
    """Make a strategy of either API write its training rounds to `folder`, and return it.

    The strategy keeps its class, its attributes and its own `start`. If recording fails, Flower
    logs a warning and training goes on.
    """
    files = _Files(Path(folder).absolute())
    if hasattr(strategy, "configure_train"):
        _MessageRecorder(strategy, files)
    elif hasattr(strategy, "configure_fit"):
        _LegacyRecorder(strategy, files)
    else:
        raise TypeError(f"record() takes a Flower strategy, not {strategy!r}.")
    return strategy


@dataclass
class _Invitation:
    selected_at: float
    outcome: str = "open"
    ended_at: float | None = None
    rows: Any = None
    name: Any = None


class _Recorder:
    """What the two APIs share: the open round's invitations, by node."""

    def __init__(self, files: _Files) -> None:
        self.files = files
        self.invited: dict[str, _Invitation] = {}
        self.watches = ExitStack()

    def open(self, invited: Iterable[object], connected: Callable[[], Iterable[object]]) -> None:
        self.watches.close()
        self.invited = {}  # If the round cannot be opened in the files, it is not closed there.
        nodes, now = [_node(each) for each in connected()], time.time()
        invitations = {_node(each): _Invitation(now) for each in invited}
        if invitations:
            self.files.open_round(invitations, [*nodes, *invitations], now)
            self.invited = invitations

    def close(self, has_model: bool) -> None:
        invited, self.invited = self.invited, {}
        for each in invited.values():
            if each.outcome == "complete" and not has_model:
                each.outcome = "abandoned"
        if invited:
            self.files.close_round(invited)

    def watch(self, target: Any, method: str, stand_in: Callable[..., Any]) -> None:
        """Replace one object's method until the round's replies are in."""
        if method in vars(target):
            self.watches.callback(setattr, target, method, getattr(target, method))
        else:
            self.watches.callback(delattr, target, method)
        setattr(target, method, stand_in)


class _MessageRecorder(_Recorder):
    """For `flwr.serverapp.strategy`."""

    def __init__(self, strategy: Any, files: _Files) -> None:
        super().__init__(files)
        self.configure, self.aggregate = strategy.configure_train, strategy.aggregate_train
        strategy.configure_train = self.configure_train
        strategy.aggregate_train = self.aggregate_train
        self.rows_key = getattr(strategy, "weighted_by_key", "num-examples")
        self.sent: list[Any] = []  # Metadata only, so that no model is kept alive.
        self.arrivals: dict[str, float] = {}

    def configure_train(
        self, server_round: int, arrays: Any, config: Any, grid: Grid, *more: Any, **named: Any
    ) -> Iterable[Message]:
        messages = _reusable(self.configure(server_round, arrays, config, grid, *more, **named))
        with _never_raising():
            self.sent, self.arrivals = [message.metadata for message in messages], {}
            self.open((each.dst_node_id for each in self.sent), grid.get_node_ids)
            self.time_replies(grid)
        return messages

    def time_replies(self, grid: Grid) -> None:
        """A reply's own `created_at` is by the client's clock, and is from before its upload."""
        pull = grid.pull_messages

        def pull_messages(*args: Any, **named: Any) -> Iterable[Message]:
            replies = _reusable(pull(*args, **named))
            with _never_raising():
                for reply in replies:
                    self.arrivals.setdefault(reply.metadata.reply_to_message_id, time.time())
            return replies

        self.watch(grid, "pull_messages", pull_messages)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message], *more: Any, **named: Any
    ) -> Any:
        replies = _reusable(replies)
        with _never_raising():
            self.watches.close()
            self.read(replies)
        result = self.aggregate(server_round, replies, *more, **named)
        with _never_raising():
            self.close(has_model=result[0] is not None)
        return result

    def read(self, replies: Iterable[Message]) -> None:
        # The SuperLink's error replies do not name the node, only the message that they answer.
        answers = {reply.metadata.reply_to_message_id: reply for reply in replies}
        now = time.time()
        for sent in self.sent if self.invited else []:
            each, reply = self.invited[_node(sent.dst_node_id)], answers.get(sent.message_id)
            if reply is None:
                each.outcome, each.ended_at = "late", now
                continue
            each.ended_at = self.arrivals.get(sent.message_id)
            if not reply.has_error():
                each.outcome = "complete"
                each.rows = _find(self.rows_key, reply.content.metric_records.values())
                each.name = _find(NAME_KEY, reply.content.config_records.values())
            elif reply.error.code in (MESSAGE_UNAVAILABLE, REPLY_EXPIRED):
                has_expired = (each.ended_at or now) >= sent.created_at + sent.ttl
                is_late = has_expired or reply.error.code == REPLY_EXPIRED
                each.outcome = "late" if is_late else "dropped"
            else:
                each.outcome = "dropped" if reply.error.code == NODE_UNAVAILABLE else "failed"


class _LegacyRecorder(_Recorder):
    """For `flwr.server.strategy`, whose failures are mostly exceptions that name no client."""

    def __init__(self, strategy: Any, files: _Files) -> None:
        super().__init__(files)
        self.configure, self.aggregate = strategy.configure_fit, strategy.aggregate_fit
        strategy.configure_fit, strategy.aggregate_fit = self.configure_fit, self.aggregate_fit

    def configure_fit(
        self,
        server_round: int,
        parameters: Any,
        client_manager: ClientManager,
        *more: Any,
        **named: Any,
    ) -> Any:
        cohort = self.configure(server_round, parameters, client_manager, *more, **named)
        with _never_raising():
            proxies = {proxy.cid: proxy for proxy, _ in cohort or []}
            self.open(proxies, client_manager.all)
            for cid, proxy in proxies.items():
                self.time_fit(proxy, self.invited[_node(cid)])
        return cohort

    def time_fit(self, proxy: ClientProxy, each: _Invitation) -> None:
        call = proxy.fit

        def fit(ins: FitIns, timeout: float | None, *more: Any, **named: Any) -> FitRes:
            each.selected_at = time.time()  # Flower has few threads, so a client may have queued.
            try:
                return call(ins, timeout, *more, **named)
            except Exception as error:
                if timeout is not None and time.time() - each.selected_at >= timeout:
                    each.outcome = "late"
                elif type(error).__name__ == "GrpcBridgeClosed" or any(
                    f"Error: {what} Unavailable" in str(error) for what in ("Node", "Message")
                ):
                    each.outcome = "dropped"
                raise
            finally:
                each.ended_at = time.time()

        self.watch(proxy, "fit", fit)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[Any],
        *more: Any,
        **named: Any,
    ) -> Any:
        with _never_raising():
            self.watches.close()
            answers = {_node(proxy.cid): answer for proxy, answer in results}
            for node, each in self.invited.items():
                if node in answers:
                    each.outcome, each.rows = "complete", answers[node].num_examples
                    each.name = answers[node].metrics.get(NAME_KEY)
                elif each.outcome == "open":
                    each.outcome = "failed"
        result = self.aggregate(server_round, results, failures, *more, **named)
        with _never_raising():
            self.close(has_model=result[0] is not None)
        return result


class _Files:
    """The folder's tables. The log is appended to, and the others are replaced in one step."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.round: int | None = None
        self.names: dict[str, str] = {}  # by node
        self.spells: list[dict[str, str]] = []  # the rows of online.csv

    def resume(self) -> int:
        """Take up what earlier runs left, and return their last round."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.append([])
        last, stopped = 0, 0.0
        for row in self.read("log.csv"):
            last = max(last, int(row["round"]))
            stopped = max(stopped, _seconds(row["ended_at"] or row["selected_at"]))
        self.names = {row["node"]: row["client"] for row in self.read("nodes.csv")}
        self.spells = list(self.read("online.csv"))
        # Nobody looked while the server was down, so its last round ends the open spells.
        for spell in self.spells:
            spell["end"] = spell["end"] or _iso(max(stopped, _seconds(spell["start"])) + 1e-6)
        return last

    def open_round(self, invited: dict[str, _Invitation], nodes: list[str], now: float) -> None:
        self.round = (self.resume() if self.round is None else self.round) + 1
        connected = {self.names.get(node, node) for node in nodes}
        arrived = set(connected)
        for spell in self.spells:
            if not spell["end"] and spell["client"] in arrived:
                arrived.remove(spell["client"])
            elif not spell["end"]:
                spell["end"] = _iso(now)
        for client in sorted(arrived):
            self.spells.append({"client": client, "start": _iso(now), "end": ""})
        self.replace("online.csv", ["client", "start", "end"], self.spells)
        self.update_roster(dict.fromkeys(sorted(connected)))
        self.log(invited)

    def close_round(self, invited: dict[str, _Invitation]) -> None:
        told = {node: str(each.name) for node, each in invited.items() if each.name is not None}
        new = {node: name for node, name in told.items() if name and node not in self.names}
        if new:
            self.rename(new)
        self.update_roster({self.names.get(node, node): e.rows for node, e in invited.items()})
        self.log(invited)

    def rename(self, new: dict[str, str]) -> None:
        """Put the names that nodes have just given into the rows that were written without."""

        def renamed(rows: Iterable[dict[str, str]]) -> Iterator[dict[str, str]]:
            return ({**row, "client": new.get(row["client"], row["client"])} for row in rows)

        self.replace("log.csv", LOG_COLUMNS, renamed(self.read("log.csv")))
        self.names.update(new)
        self.spells = list(renamed(self.spells))
        self.replace("online.csv", ["client", "start", "end"], self.spells)
        nodes = ({"node": node, "client": name} for node, name in self.names.items())
        self.replace("nodes.csv", ["node", "client"], nodes)

    def update_roster(self, rows: dict[str, Any]) -> None:
        """Read afresh each time, so that clients and columns added by hand are kept."""
        roster: dict[str, dict[str, Any]] = {}
        columns = {"client": "", "rows": ""}
        for row in self.read("roster.csv"):
            columns.update(row)
            client = self.names.get(row["client"], row["client"])
            roster.setdefault(client, {}).update({k: v for k, v in row.items() if v}, client=client)
        for client, count in rows.items():
            roster.setdefault(client, {"client": client})
            if isinstance(count, (int, float)):
                roster[client]["rows"] = count
        self.replace("roster.csv", list(columns), roster.values())

    def log(self, invited: dict[str, _Invitation]) -> None:
        rows = []
        for node, each in invited.items():
            # The server learns when it noticed a loss, and not when the loss happened.
            ended_at = None if each.outcome == "dropped" else each.ended_at
            times = [_iso(each.selected_at), _iso(ended_at) if ended_at else ""]
            rows.append([self.round, self.names.get(node, node), each.outcome, *times])
        self.append(rows)

    def append(self, rows: list[list[Any]]) -> None:
        path = self.folder / "log.csv"
        with path.open("a+b") as raw:  # A crash or a full disk may have left half a line.
            start = raw.seek(max(0, raw.seek(0, os.SEEK_END) - 65536))
            tail = raw.read()
            if tail and not tail.endswith(b"\n"):
                raw.truncate(start + tail.rfind(b"\n") + 1)
        with path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(
                rows if file.tell() else [LOG_COLUMNS, *rows]
            )

    def read(self, name: str) -> Iterator[dict[str, str]]:
        if (self.folder / name).exists():
            with (self.folder / name).open(newline="", encoding="utf-8-sig") as file:
                yield from csv.DictReader(file)

    def replace(self, name: str, columns: list[str], rows: Iterable[dict[str, Any]]) -> None:
        draft = self.folder / f".{name}.tmp"
        with draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.folder / name)


@contextmanager
def _never_raising() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logging.getLogger("flwr").warning("The recorder could not record this round: %r", error)


def _reusable(messages: Iterable[Message]) -> Iterable[Message]:
    """The same object, unless reading it would use it up."""
    return list(messages) if isinstance(messages, Iterator) else messages


def _find(key: str, records: Iterable[Any]) -> Any:
    return next((each[key] for each in records if key in each), None)


def _node(node_id: object) -> str:
    """With a prefix, so that no spreadsheet rounds a 20-digit id."""
    return f"node-{node_id}"


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="microseconds")


def _seconds(iso: str) -> float:
    return datetime.fromisoformat(iso).timestamp()
