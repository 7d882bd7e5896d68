import contextlib
import functools
import hashlib
import http.server
import threading

import pytest

from raysim.data.sources.download import Mirror


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serve a folder on loopback, in place of a data set's real home, to an empty cache."""
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def mirror(folder, names):
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
        server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        sums = [hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in names]
        return Mirror(f"http://127.0.0.1:{server.server_port}/", tuple(sums))

    with contextlib.ExitStack() as stack:
        yield mirror
