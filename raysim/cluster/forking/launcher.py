"""What Ray starts in place of a worker. It lives for as long as the forked worker does.

    python -I -S launcher.py SOCKET PYTHON SETUP_SCRIPT WORKER_SCRIPT ARGUMENT...

If the server cannot fork this worker, the launcher becomes it, by Ray's own command. It imports
only a little of the standard library, as there is one launcher for each worker.
"""

import marshal
import os
import socket
import sys


def main(address: str, *command: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(address)
            socket.send_fds(server, [b"\0"], [0, 1, 2])
            server.sendall(marshal.dumps((os.getpid(), command, dict(os.environb))))
            is_forked = bool(server.recv(1))
        except OSError:
            is_forked = False
        if not is_forked:
            os.execv(command[0], command)
        server.recv(1)  # Nothing more comes, and this returns when the worker ends.


if __name__ == "__main__":
    main(*sys.argv[1:])
