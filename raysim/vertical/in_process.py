"""Sites in the caller's own process, with no Ray."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class InProcessSites(Generic[T]):
    def __init__(self, sites: dict[str, T]) -> None:
        self.by_name = sites

    def send(self, site: str, method: str, *arguments: Any) -> Any:
        call: Callable[..., Any] = getattr(self.by_name[site], method)
        return call(*arguments)

    def open(self, sealed: Sequence[Any]) -> list[Any]:
        return list(sealed)
