"""Keys and choice words in any letter case. The user's own names stay as they are written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel

from raysim.job.overrides import split_key
from raysim.job.schema.algorithm import Algorithm
from raysim.job.schema.job import Job
from raysim.job.schema.values import Choice, is_reference, listed
from raysim.util.errors import InputError


@dataclass(frozen=True)
class _Place:
    """What the schema allows at one key."""

    fields: Mapping[str, Any]  # the type of each key, if a table may stand here
    named: Any  # the type of the values, if the keys are the user's names
    words: frozenset[str]
    is_choice: bool
    is_algorithm: bool


class _Variant:
    """Stands for the type of a variant: a job whose keys may be dotted."""


def respelled(tables: dict[str, Any], schema: type[BaseModel] = Job) -> dict[str, Any]:
    """A file's tables as the schema spells them. What it does not know is left for it to refuse."""
    spelt: dict[str, Any] = _Speller(_has_own_rules(tables)).value(tables, schema, "")
    return spelt


def respelled_overrides(
    overrides: Mapping[str, Any], tables: dict[str, Any], schema: type[BaseModel] = Job
) -> dict[str, Any]:
    """The same for dotted keys that are about to change these tables."""
    return _Speller(_has_own_rules(tables) or _has_own_rules(overrides)).dotted(
        overrides, "", schema
    )


@dataclass(frozen=True)
class _Speller:
    has_own_rules: bool  # whose parameters sit beside `algorithm.name`, and are the user's names

    def value(self, value: Any, kind: Any, path: str) -> Any:
        if isinstance(value, list):
            is_numbers = all(isinstance(each, int | float) for each in value)
            return value if is_numbers else [self.value(each, kind, path) for each in value]
        if kind is None or not isinstance(value, str | dict):
            return value
        place = _place(kind)
        if isinstance(value, str):
            word = value.strip().lower()
            is_word = word in place.words or (place.is_choice and not is_reference(value))
            return word if is_word else value
        if kind is _Variant:
            return self.dotted(value, path)
        spelt: dict[str, tuple[str, Any]] = {}
        for written, inner in value.items():
            key, inner_kind = self._key(written, kind)
            _add(spelt, key, written, self.value(inner, inner_kind, f"{path}{key}."), path)
        return {key: inner for key, (_, inner) in spelt.items()}

    def dotted(
        self, keys: Mapping[str, Any], path: str, root: type[BaseModel] = Job
    ) -> dict[str, Any]:
        spelt: dict[str, tuple[str, Any]] = {}
        for written, inner in keys.items():
            try:
                parts = split_key(written)
            except InputError:
                parts = []  # Said when it is applied.
            kind: Any = root
            key, at = written, 0
            for part in parts:
                proper, kind = self._key(part, kind)
                at = key.index(part, at)
                key = key[:at] + proper + key[at + len(part) :]
                at += len(proper)
            inner = self.value(inner, kind if parts else None, f"{path}{key}.")
            _add(spelt, key, written, inner, path)
        return {key: inner for key, (_, inner) in spelt.items()}

    def _key(self, written: Any, kind: Any) -> tuple[Any, Any]:
        """A key as the schema spells it, and the type of its value."""
        place, key = _place(Job if kind is _Variant else kind), str(written).lower()
        is_own = place.is_algorithm and self.has_own_rules and key not in ("name", "weighting")
        if key not in place.fields or is_own:
            return written, place.named
        return key, dict[str, _Variant] if key == "variants" else place.fields[key]


def _add(spelt: dict[str, tuple[str, Any]], key: str, written: str, value: Any, path: str) -> None:
    if key in spelt:
        raise InputError(
            f"{path}{key}: is given twice, as {spelt[key][0]} and {written}. Keep one."
        )
    spelt[key] = written, value


def _has_own_rules(value: Any, path: str = "") -> bool:
    if isinstance(value, Mapping):
        return any(_has_own_rules(inner, f"{path}.{key}") for key, inner in value.items())
    return path.lower().endswith("algorithm.name") and any(map(is_reference, listed(value)))


def _forms(kind: Any) -> Iterator[Any]:
    """A type and all that it is made of, short of the values of a table."""
    yield kind
    if get_origin(kind) not in (dict, Literal):
        for argument in get_args(kind):
            yield from _forms(argument)


def _place(kind: Any) -> _Place:
    forms = list(_forms(kind))
    tables = [each for each in forms if isinstance(each, type) and issubclass(each, BaseModel)]
    words = {word for each in forms if get_origin(each) is Literal for word in get_args(each)}
    is_free = any(each is str or each is Any for each in forms)
    return _Place(
        fields={key: kind for table in reversed(tables) for key, kind in _fields(table).items()},
        named=next((get_args(each)[1] for each in forms if get_origin(each) is dict), None),
        words=frozenset(words if is_free else {*words, "none"}),
        is_choice=any(isinstance(each, Choice) for each in forms),
        is_algorithm=Algorithm in tables,
    )


@cache
def _fields(table: type[BaseModel]) -> dict[str, Any]:
    return {
        key: Annotated[field.annotation, None, *field.metadata]
        for key, field in table.model_fields.items()
    }
