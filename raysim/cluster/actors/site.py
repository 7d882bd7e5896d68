"""The site actor. It is apart from the rest, so that its process imports little."""

from dataclasses import dataclass
from typing import Any

from raysim.util.errors import InputError
from raysim.vertical.site import Site


@dataclass(frozen=True)
class Refusal:
    """An error that is the user's to mend. Raised, Ray would wrap it in a traceback."""

    error: InputError | OSError


class SiteActor:
    def __init__(self) -> None:
        self._site = Site()

    def call(self, method: str, *arguments: Any) -> Any:
        return call_unless_refused(self._site, method, arguments)


def call_unless_refused(site: object, method: str, arguments: tuple[Any, ...]) -> Any:
    """A refusal among the arguments is passed on, until the caller opens it."""
    for earlier in arguments:
        if isinstance(earlier, Refusal):
            return earlier
    try:
        return getattr(site, method)(*arguments)
    except (InputError, OSError) as error:
        return Refusal(error)
