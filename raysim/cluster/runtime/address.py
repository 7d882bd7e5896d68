"""A head's address, checked before Ray sees it: Ray retries a wrong one for minutes."""

import re
import socket

from raysim.util.errors import InputError

CONNECT_SECONDS = 5
HINT = "Give the HOST:PORT that `ray start --head` printed; the port is usually 6379."
_HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)


def reach(address: str) -> tuple[str, str]:
    """The head's IP:PORT, and the IP address that this machine has on the way there."""
    host, port = _split(address)
    try:
        with socket.create_connection((host, port), CONNECT_SECONDS) as connection:
            there, here = connection.getpeername()[0], connection.getsockname()[0]
    except (socket.gaierror, UnicodeError):
        raise InputError(f"address: no machine is known by the name {host}. {HINT}") from None
    except OSError as error:
        reason = error.strerror or f"no reply in {CONNECT_SECONDS} s"
        raise InputError(f"address: nothing answers at {address} ({reason}). {HINT}") from None
    return (f"[{there}]:{port}" if ":" in there else f"{there}:{port}"), here


def _split(address: str) -> tuple[str, int]:
    if address.startswith("ray://"):
        raise InputError(f"address: {address} is for Ray Client, which raysim cannot use. {HINT}")
    if address.startswith(("http://", "https://")):
        raise InputError(f"address: {address} is a dashboard's, for `ray job submit`. {HINT}")
    match = _HOST_AND_PORT.fullmatch(address)
    if not match:
        raise InputError(f"address: {address!r} is not HOST:PORT. {HINT}")
    if not 1024 <= int(match[3]) <= 65535:
        raise InputError(f"address: a head's port is from 1024 to 65535, not {match[3]}. {HINT}")
    return match[1] or match[2], int(match[3])
