"""Changes to a job from outside its file: `--set KEY=VALUE` and `overrides={...}`."""

import copy
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from raysim.job.schema.values import is_reference, pattern_in
from raysim.util.errors import InputError, suggest

_KEY_PART = re.compile(r'"([^"]*)"|\'([^\']*)\'|([^."\']+)')
_PATH_KEYS = ("path", "weights")
MAX_DEPTH = 50  # of tables and lists inside one another


def check_depth(value: Any, where: str) -> None:
    """Refuse nesting that would exhaust the stack of whatever walks it later."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = {id(each): each for each in level if isinstance(each, Mapping | list | tuple)}
        if not nests:
            return
        level = [
            inner
            for each in nests.values()
            for inner in (each.values() if isinstance(each, Mapping) else each)
        ]
    raise _too_deep(where)


def _too_deep(where: str) -> InputError:
    return InputError(f"{where}: has more than {MAX_DEPTH} levels of keys or lists, the limit.")


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself as a bare word."""
    try:
        parsed = tomllib.loads(f"value = {text}")
    except RecursionError:
        raise _too_deep(f"{text[:20]}...") from None
    except tomllib.TOMLDecodeError:
        words = text.strip()
        if re.fullmatch(r"\[[\w\s,.:/-]*\]", words):
            return [parse_value(word) for word in words[1:-1].split(",") if word.strip()]
        return float(words) if re.fullmatch(r"-?(\.\d+|\d+\.)", words) else words
    return parsed["value"] if len(parsed) == 1 else text


def split_setting(setting: str, flag: str, example: str = "round.deadline=30") -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not (equals and key.strip() and value.strip()):
        raise InputError(f"{flag} {setting}: write KEY=VALUE, as in {flag} {example}.")
    return key.strip(), value


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    pairs = (split_setting(setting, "--set") for setting in settings)
    return {key: parse_value(value) for key, value in pairs}


def parse_varied(settings: Iterable[str]) -> dict[str, list[Any]]:
    """`KEY=V1,V2` for each. A comma inside brackets, braces or quotes belongs to its value."""
    varied: dict[str, list[Any]] = {}
    for setting in settings:
        key, text = split_setting(setting, "--vary")
        if key in varied:
            raise InputError(f"--vary {key}: is given twice. List all its values at once.")
        values, depth = [""], 0
        for token in re.findall(r"""\"[^"]*"|'[^']*'|.""", text):
            depth += (token in ("[", "{")) - (token in ("]", "}"))
            if token == "," and depth == 0:
                values.append("")
            else:
                values[-1] += token
        if not all(value.strip() for value in values):
            raise InputError(f"--vary {setting}: has an empty value. Remove the stray comma.")
        varied[key] = [parse_value(value) for value in values]
    return varied


def as_assignments(overrides: Mapping[str, Any]) -> list[str]:
    """`KEY = VALUE` for each, as `--set` takes it."""

    def written(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"{{ {', '.join(as_assignments(value))} }}"
        return "none" if value is None else json.dumps(value, ensure_ascii=False)

    return [f"{key} = {written(value)}" for key, value in overrides.items()]


def split_key(key: str) -> list[str]:
    """The parts of a dotted key. Quotes keep a dot inside a name."""
    matches = list(_KEY_PART.finditer(str(key)))
    if not matches or ".".join(match[0] for match in matches) != key:
        raise InputError(f"{key!r} is not a dotted key, such as round.deadline.")
    if len(matches) > MAX_DEPTH:
        raise _too_deep(f"{key[:20]}...")
    return [match[match.lastindex or 0] for match in matches]


def plain(value: Any) -> Any:
    """A copy made of the types that TOML gives, whatever Python types the caller used."""
    if isinstance(value, Mapping):
        return {key: plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple | range):
        return [plain(inner) for inner in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, PurePath) else value


def apply(tables: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `tables` with each dotted key set. `None` or "none" removes a key."""
    changed = copy.deepcopy(dict(tables))
    for key, value in overrides.items():
        *parents, last = split_key(key)
        table = changed
        for depth, part in enumerate(parents):
            table = table.setdefault(part, {})
            if not isinstance(table, dict):
                parent = ".".join(parents[: depth + 1])
                raise InputError(f"{key}: {parent} is a value, not a table. Set it whole.")
        if value not in (None, "none") or parents[-1:] == ["from_round"]:
            table[last] = copy.deepcopy(value)
        elif last in table:
            del table[last]
        else:
            table[last] = None  # Dropped once the schema has seen it: it may be misspelt.
    _check_new_segments(tables, changed)
    return changed


def from_here(key: str, value: Any) -> Any:
    """A path typed at a prompt is relative to where the user stands, if it exists there."""
    if "args" in key.split("."):
        return value
    if isinstance(value, dict):
        return {inner: from_here(str(inner), each) for inner, each in value.items()}
    if isinstance(value, list):
        return [from_here(key, each) for each in value]
    if is_reference(value):
        path, _, name = value.rpartition(":")
        return f"{from_here('path', path)}:{name}"
    if not (isinstance(value, str) and str(key).rpartition(".")[2] in _PATH_KEYS):
        return value
    try:
        if Path(value).exists():
            return str(Path(value).resolve())
        return pattern_in(Path.cwd(), value) or value
    except OSError:
        return value


def _check_new_segments(before: Mapping[str, Any], after: dict[str, Any]) -> None:
    known, now = before.get("segments"), after.get("segments")
    if not (known and isinstance(known, Mapping) and isinstance(now, dict)):
        return
    if isinstance(data := after.get("data"), dict) and data.get("segment_column"):
        return  # Checked against the column.
    for name, segment in now.items():
        is_whole = isinstance(segment, dict) and segment.keys() & {"clients", "members"}
        if name not in known and not is_whole:
            hint = suggest(name, known, prefix="segments.")
            raise InputError(f"segments.{name}: the job has no such segment. {hint}")
