"""One plain sentence from a pydantic error: the key, what is wrong, and the nearest fix."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from raysim.job.schema.values import KeyProblem
from raysim.util.errors import suggest

_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table of keys",
    "model_type": "a table of keys",
    "too_short": "a list of at least one value",
}
_BOUNDS = {
    "greater_than": "above",
    "greater_than_equal": "at least",
    "less_than": "below",
    "less_than_equal": "at most",
}


def explain(error: ValidationError, root: type[BaseModel]) -> tuple[str, str]:
    """The dotted key and the problem. An unknown key comes first, as it often causes the rest."""
    details = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = [part for part in details["loc"] if isinstance(part, str) and not _is_tag(part)]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, KeyProblem):
        path.append(cause.key)
    if details["type"] == "extra_forbidden":
        return ".".join(path), f"unknown key. {_nearest_key(path, root)}"
    return ".".join(path), str(cause) if cause else _problem(details, path, root)


def _is_tag(part: str) -> bool:
    return part in ("<one>", "<list>", "<table>", "<word>", "<by label>")


def _problem(details: ErrorDetails, path: list[str], root: type[BaseModel]) -> str:
    kind, given, context = details["type"], details["input"], details.get("ctx", {})
    shown = json.dumps(given, default=str, ensure_ascii=False)[:80]
    if kind == "missing":
        needed = [key for key, field in _fields(path, root).items() if field.is_required()]
        return f"is missing. It needs {' and '.join(needed)}." if needed else "is missing."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        if "<word>" in details["loc"]:
            return f'must be a whole number or "{choices[0]}", not {shown}.'
        return f"{shown} is not a choice. {suggest(str(given), choices)}"
    if kind in _BOUNDS:
        bound = next(iter(context.values()))
        written = f"{bound:,}" if isinstance(bound, int) else f"{bound:,.15g}"
        return f"must be {_BOUNDS[kind]} {written}, not {shown}."
    if kind == "model_type":
        return f"must be a table with keys such as {next(iter(_fields(path, root)))}, not {shown}."
    if kind in _EXPECTED:
        quoted = kind in ("int_type", "float_type") and re.fullmatch(r'"-?[\d.]+"', shown)
        return f"must be {_EXPECTED[kind]}, not {shown}." + (
            " Remove the quotes." if quoted else ""
        )
    return f"{details['msg']}."


def _tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _tables_in(argument)


def _is_named(annotation: Any) -> bool:
    """Whether the next part of a key is a name of the user's, as after `segments`."""
    return getattr(annotation, "__origin__", None) is dict


def _tables_at(path: Sequence[str], table: type[BaseModel]) -> Iterator[type[BaseModel]]:
    """The kinds of table that may stand at `path`."""
    if not path:
        yield table
    elif field := table.model_fields.get(path[0]):
        for inner in _tables_in(field.annotation):
            yield from _tables_at(path[2 if _is_named(field.annotation) else 1 :], inner)


def _fields(path: Sequence[str], root: type[BaseModel]) -> dict[str, Any]:
    """The keys of the first kind of table at `path`; none if it is not a table."""
    return next((dict(table.model_fields) for table in _tables_at(path, root)), {})


def _homes(word: str, table: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """The dotted keys that end in `word`."""
    if word in table.model_fields:
        yield prefix + word
    for key, field in table.model_fields.items():
        for inner in _tables_in(field.annotation):
            named = "NAME." if _is_named(field.annotation) else ""
            yield from _homes(word, inner, f"{prefix}{key}.{named}")


def _nearest_key(path: list[str], root: type[BaseModel]) -> str:
    *parents, word = path
    word = {"learning_rate": "lr"}.get(word, word)
    siblings = [key for table in _tables_at(parents, root) for key in table.model_fields]
    homes = list(_homes(word, root))
    homes = [home for home in homes if home.count(".") < 3] or homes
    if word not in siblings and 0 < len(homes) <= 2:
        return f"Did you mean {' or '.join(homes)}?"
    return suggest(word, siblings, prefix="".join(f"{part}." for part in parents))
