"""Holds the port of a node's runtime environment agent, and starts that agent on its first call.

    python -I -S lazy_agent.py PORT_FILE COMMAND...

The node would wait half a second for the agent, which few programs need. It repeats a call that
fails. This ends when its standard input does, and imports only the standard library.
"""

import os
import select
import socket
import sys
from pathlib import Path


def main(port_file: str, *command: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        draft = Path(f"{port_file}.draft")
        draft.write_text(str(port))
        draft.replace(port_file)
        if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
            return
    os.execv(command[0], [*command, f"--runtime-env-agent-port={port}"])


if __name__ == "__main__":
    main(*sys.argv[1:])
