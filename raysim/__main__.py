"""The command's entry point. It imports nothing heavy until Ctrl-C has a tidy answer."""

import os
import signal
import sys
from typing import NoReturn


def _interrupted(*_: object) -> NoReturn:
    """An exception would not do: a library that is loading may turn it into another error."""
    print("Interrupted.", file=sys.stderr, flush=True)
    os._exit(130)


def main() -> None:
    before = signal.getsignal(signal.SIGINT)
    if before is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupted)
    from raysim import cli

    try:
        signal.signal(signal.SIGINT, before)
        cli.main()
    except KeyboardInterrupt:
        _interrupted()


if __name__ == "__main__":
    main()
