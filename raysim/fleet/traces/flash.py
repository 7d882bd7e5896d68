"""FLASH's format (Yang et al. 2021): for each phone, a log of timestamped events."""

import re
from datetime import datetime
from pathlib import Path

import numpy as np

from raysim.fleet.ticks import SECOND, ticks
from raysim.fleet.traces.records import read_devices
from raysim.fleet.traces.trace import Edges, Spell, Trace
from raysim.job.schema.values import MAX_SECONDS
from raysim.util.errors import InputError, refuse_all, suggest

GATES = ("charging", "idle", "unmetered")
_EVENTS: dict[str, tuple[str, bool] | None] = {
    "battery_charged_on": ("charging", True),
    "battery_charged_off": ("charging", False),
    "screen_lock": ("idle", True),
    "screen_unlock": ("idle", False),
    "wifi": ("unmetered", True),
    **dict.fromkeys(("2g", "3g", "4g", "5g", "unknown"), ("unmetered", False)),
    **dict.fromkeys(("screen_on", "screen_off")),
}
_LINE = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)\s+(.+)")
_BATTERY_LEVEL = re.compile(r"\d+(\.\d*)? ?%")


def read(path: Path) -> Trace:
    """Malformed phones are left out with a note, unless most are."""
    phones, errors = {}, []
    for name, record in read_devices(path).items():
        messages = record.get("messages") if isinstance(record, dict) else None
        try:
            phones[name] = _phone(f"{path}, device {name}", messages)
        except InputError as error:
            errors.append(error)
    if len(errors) > len(phones):
        refuse_all(errors)
    notes = []
    if errors:
        notes.append(
            f"Left out {len(errors):,} of {len(errors) + len(phones):,} phones as malformed. The "
            f"first is {errors[0]} FLASH's own simulator also drops phones that are never ready; "
            "raysim keeps those."
        )
    spells, begins, periods = zip(*phones.values(), strict=True)
    gates = {gate: Edges.of(each[gate] for each in spells) for gate in GATES}
    return Trace(list(phones), gates, np.array(begins), np.array(periods), tuple(notes))


def _phone(where: str, messages: object) -> tuple[dict[str, list[Spell]], int, int]:
    """A phone's spells from its first event, that event's time of day, and the log's length."""
    if not isinstance(messages, str):
        raise InputError(f"{where}: has no messages.")
    spells: dict[str, list[Spell]] = {gate: [] for gate in GATES}
    opened: dict[str, int] = {}
    first, now = None, 0
    for row, line in enumerate(messages.split("\n"), 1):
        if not line.strip():
            continue
        moment, event = _event(where, row, line.strip())
        first = first or moment
        seconds = (moment - first).total_seconds()
        if ticks(seconds) < now or seconds > MAX_SECONDS:
            raise InputError(
                f"{where}, row {row}: {moment} is before the row above, or ten years after it."
            )
        now = ticks(seconds)
        if change := _EVENTS.get(event):
            gate, opens = change
            if opens:
                opened.setdefault(gate, now)
            elif gate in opened:
                spells[gate].append((opened.pop(gate), now))
    if first is None or now == 0:
        raise InputError(f"{where}: its messages cover no time.")
    for gate, start in opened.items():
        spells[gate].append((start, now))
    return spells, (first.hour * 3600 + first.minute * 60 + first.second) * SECOND, now


def _event(where: str, row: int, line: str) -> tuple[datetime, str]:
    match = _LINE.fullmatch(line)
    try:
        moment = datetime.fromisoformat(match[1] if match else "")
    except ValueError:
        raise InputError(
            f"{where}, row {row}: {line[:60]!r} is not YYYY-MM-DD HH:MM:SS, a tab and an event."
        ) from None
    assert match
    event = match[2].lower()
    if event not in _EVENTS and not _BATTERY_LEVEL.fullmatch(event):
        raise InputError(
            f"{where}, row {row}: unknown event {match[2]!r}. {suggest(event, _EVENTS)}"
        )
    return moment, event
