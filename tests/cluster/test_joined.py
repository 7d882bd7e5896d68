"""What is refused on the way into a cluster. test_nodes.py has the cluster itself."""

import json
import socket
from pathlib import Path

import pytest
import ray
from ray._private.utils import compute_version_info

from raysim.cluster.runtime.address import reach
from raysim.cluster.runtime.admission import admitted_nodes, check_versions
from raysim.cluster.runtime.attached import attached_ray, check_out_is_kept, submitted_address
from raysim.cluster.runtime.local import SUBMITTED_JOB
from raysim.util.errors import InputError


@pytest.fixture
def bound():
    """A port of our own, which refuses connections until it listens."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server, server.getsockname()[1]


@pytest.fixture
def submitted(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    monkeypatch.setenv(SUBMITTED_JOB, json.dumps({"metadata": {"job_submission_id": "one"}}))


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("ray://head:10001", "Ray Client"),
        ("http://head:8265", "dashboard"),
        ("head", "is not HOST:PORT"),
        ("auto", "is not HOST:PORT"),
        (":6379", "is not HOST:PORT"),
        ("head:port", "is not HOST:PORT"),
        ("", "is not HOST:PORT"),
        ("head:80", "from 1024 to 65535"),
        ("head:70000", "from 1024 to 65535"),
    ],
)
def test_a_malformed_address_is_refused(address, words):
    with pytest.raises(InputError, match=words), attached_ray(address):
        pytest.fail("it joined")


def test_an_address_is_tried_before_ray_gets_it(bound):
    server, port = bound
    with pytest.raises(InputError, match=f"nothing answers at 127.0.0.1:{port}"):
        reach(f"127.0.0.1:{port}")
    server.listen()
    assert reach(f"localhost:{port}") == (f"127.0.0.1:{port}", "127.0.0.1")


def test_a_token_file_must_hold_a_token(monkeypatch, bound):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", "token")
    with pytest.raises(InputError, match=r"no token in token \(No such file"):
        admitted_nodes(f"127.0.0.1:{bound[1]}")
    Path("token").write_text("\n")
    with pytest.raises(InputError, match="it is empty"):
        admitted_nodes(f"127.0.0.1:{bound[1]}")


@pytest.mark.parametrize("other", [{"ray_version": "2.9.0"}, {"python_version": "3.9.1"}])
def test_other_versions_are_named(other):
    ours = dict(zip(["ray_version", "python_version"], compute_version_info(), strict=True))
    check_versions("head:6379", ours)
    with pytest.raises(
        InputError, match=f"{next(iter(other.values()))}.*machine Ray {ray.__version__}"
    ):
        check_versions("head:6379", ours | other)


@pytest.mark.usefixtures("submitted")
def test_only_a_submitted_job_takes_its_address_from_the_environment(monkeypatch):
    assert submitted_address() == "head:6379"
    monkeypatch.setenv(SUBMITTED_JOB, '{"runtime_env": {}}')
    assert submitted_address() is None
    monkeypatch.delenv(SUBMITTED_JOB)
    assert submitted_address() is None


@pytest.mark.usefixtures("submitted")
def test_a_submitted_job_may_not_write_where_ray_deletes(tmp_path, monkeypatch):
    copy = tmp_path / "runtime_resources" / "working_dir_files" / "package"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    check_out_is_kept(tmp_path / "out")
    with pytest.raises(InputError, match="Give an absolute path"):
        check_out_is_kept(Path("out"))
