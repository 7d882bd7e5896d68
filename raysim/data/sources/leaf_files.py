"""LEAF's JSON files: `users`, `num_samples`, and `user_data` with an `x` and a `y` for each."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raysim.data.files import check_total_size, files_of
from raysim.tabular.text import read_text
from raysim.util.errors import InputError

MAX_FILE_BYTES = 2 * 2**30
MAX_BYTES = 64 * 2**30


@dataclass(frozen=True)
class User:
    name: str
    where: str  # starts a message about it
    x: list[Any]
    y: list[Any]  # as many


def train_and_test_files(path: str) -> tuple[list[Path], list[Path]]:
    inside = Path(path).iterdir() if Path(path).is_dir() else ()
    folders = {each.name.lower(): str(each) for each in inside if each.is_dir()}
    train = files_of(folders.get("train", path), [".json"])
    test = files_of(folders["test"], [".json"]) if {"train", "test"} <= set(folders) else []
    check_total_size(train + test, MAX_BYTES)
    for file in train + test:
        check_total_size([file], MAX_FILE_BYTES)
    return train, test


def users_of(files: list[Path]) -> Iterator[User]:
    """The users, one file at a time, since parsed JSON takes far more memory than its arrays."""
    homes: dict[str, Path] = {}
    for file in files:
        for user in _users(file):
            if user.name in homes:
                raise InputError(
                    f"{user.where} is in {homes[user.name]} too. Keep one; or, if these are its "
                    "training and test rows, name the folder that holds train/ and test/."
                )
            homes[user.name] = file
            yield user


def _users(file: Path) -> Iterator[User]:
    content = _parsed(file)
    if not isinstance(content, dict) or not isinstance(content.get("user_data"), dict):
        raise InputError(
            f'{file}: is not in LEAF\'s format: {{"users": [...], "num_samples": [...], '
            '"user_data": {"NAME": {"x": [...], "y": [...]}}}.'
        )
    rows = content["user_data"]
    names = _listed(file, content.get("users", list(rows)), rows)
    counts = content.get("num_samples")
    if counts is not None and (not isinstance(counts, list) or len(counts) != len(names)):
        raise InputError(f"{file}: num_samples must list a count for each of {len(names):,} users.")
    for at, name in enumerate(names):
        where, own = f"{file}: user {name!r}", rows[name]
        if not isinstance(own, dict) or not all(isinstance(own.get(key), list) for key in "xy"):
            raise InputError(f"{where} must have the lists x and y.")
        x, y = own["x"], own["y"]
        if len(x) != len(y):
            raise InputError(f"{where}: x has {len(x):,} rows and y has {len(y):,}.")
        if counts and counts[at] not in (len(y), str(len(y))):
            raise InputError(
                f"{where} has {len(y):,} rows, and num_samples says {counts[at]!r:.40}. "
                "Correct num_samples, or remove it."
            )
        yield User(name, where, x, y)


def _listed(file: Path, users: Any, rows: dict[str, Any]) -> list[str]:
    if not isinstance(users, list) or not all(isinstance(name, str | int) for name in users):
        raise InputError(f"{file}: users must be a list of names.")
    names = Counter(_plain(str(name)) for name in users)
    for name, count in names.items():
        if not name:
            raise InputError(f"{file}: a user's name is empty. Give it one.")
        if count > 1:
            raise InputError(f"{file}: users lists {name!r} twice. Keep one.")
        if name not in rows:
            raise InputError(f"{file}: users lists {name!r}, which is not in user_data.")
    for name in rows:
        if name not in names:
            raise InputError(f"{file}: user_data holds {name!r}, which is not in users.")
    return list(names)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _parsed(file: Path) -> Any:
    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A plain parse would keep the last of two users of one name, and lose the other's rows.
        found = {_plain(key): value for key, value in pairs}
        if len(found) < len(pairs):
            [(key, _)] = Counter(_plain(key) for key, _ in pairs).most_common(1)
            raise InputError(f"{file}: has the key {key!r} twice. Keep one.")
        return found

    text = read_text(file, MAX_FILE_BYTES)
    try:
        return json.loads(text, object_pairs_hook=table)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: is not valid JSON: {error}.") from None
