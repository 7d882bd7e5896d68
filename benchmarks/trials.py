"""How each contestant is started, and how its figures are collected."""

import itertools
import json
import secrets
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from figures import Trial
from watch import Command, watch
from workloads import WORKLOADS

CORES = 2
POOLED_ROUNDS = 12
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SCRIPTS = Path(__file__).resolve().parent / "contestants"


@dataclass(frozen=True)
class Task:
    workload: str
    folder: Path
    scored: int  # the round after which accuracies are compared
    raysim_rounds: int

    @property
    def job(self) -> Path:
        return self.folder / "job.toml"

    @property
    def shards(self) -> Path:
        return self.folder / "shards.npz"


def export(task: Task) -> None:
    """Write raysim's job, and from it the file that everyone else reads."""
    job = WORKLOADS[task.workload].job(task.raysim_rounds) | {"evaluate": {"every": task.scored}}
    task.job.write_text(tomli_w.dumps(job))
    subprocess.run([sys.executable, SCRIPTS / "export.py", task.job, task.shards], check=True)


def run_trial(contestant: str, python: Path, task: Task, repeat: int, rounds: int) -> Trial:
    """`rounds` is for all but raysim on Ray, whose rounds are in its job."""
    # In /tmp, since the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        scratch = Path(folder)
        watched = watch(CONTESTANTS[contestant](python, task, scratch, rounds), scratch / "log")
        if contestant in ("raysim", "in-process"):
            reader = [python, SCRIPTS / "raysim_result.py", scratch, str(task.scored)]
            subprocess.run(reader, check=True)
        result = json.loads((scratch / "result.json").read_text())
    moments = itertools.pairwise([watched.began, *result["ends"]])
    return Trial(
        task.workload,
        contestant,
        repeat,
        seconds=[end - start for start, end in moments],
        evaluated=result.get("evaluated", []),
        scored=task.scored,
        accuracy=result["accuracy"] if contestant == "raysim" or rounds == task.scored else None,
        peak_mib=watched.peak_mib,
        sampling_seconds=watched.sampling_seconds,
    )


def _raysim(python: Path, task: Task, scratch: Path, rounds: int) -> list[Command]:
    options = ["--out", scratch / "run", "--actors", str(CORES), "--address", "local"]
    return [Command([python, "-m", "raysim", "run", task.job, *options], NO_GPU)]


def _in_process(python: Path, task: Task, scratch: Path, rounds: int) -> list[Command]:
    options = ["--out", scratch / "run", "--actors", "0", f"--set=rounds={rounds}"]
    return [Command([python, "-m", "raysim", "run", task.job, *options], NO_GPU)]


def _flower(python: Path, task: Task, scratch: Path, rounds: int) -> list[Command]:
    variables = {
        "FLWR_HOME": str(scratch),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_LOG_LEVEL": "ERROR",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray listens on the LAN address.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    words = [python, SCRIPTS / "flower_server.py", task.shards, scratch, str(rounds)]
    return [Command([*words, str(CORES)], _peer(scratch) | variables)]


def _pfl(python: Path, task: Task, scratch: Path, rounds: int) -> list[Command]:
    """torch's fused optimisers are its fastest, except for plain SGD, where they gain nothing."""
    is_fused = bool(WORKLOADS[task.workload].optimizer)
    commands = _pfl_unfused(python, task, scratch, rounds)
    return [Command([*c.words, "fused"], c.variables) if is_fused else c for c in commands]


def _pfl_unfused(python: Path, task: Task, scratch: Path, rounds: int) -> list[Command]:
    variables = _peer(scratch) | {
        # Only their number matters: the workers meet through a file.
        "PFL_WORKER_ADDRESSES": ",".join(f"localhost:{8000 + rank}" for rank in range(CORES)),
        "PFL_PYTORCH_DEVICE": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    words = [python, SCRIPTS / "pfl_worker.py", task.shards, scratch, str(rounds)]
    return [Command(words, variables | {"PFL_WORKER_RANK": str(rank)}) for rank in range(CORES)]


def _pooled(python: Path, task: Task, scratch: Path, rounds: int) -> list[Command]:
    words = [python, SCRIPTS / "pooled.py", task.shards, scratch, str(POOLED_ROUNDS)]
    return [Command(words, _peer(scratch, threads=CORES))]


def _peer(scratch: Path, threads: int = 1) -> dict[str, str]:
    pools = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
    return NO_GPU | pools | {"HOME": str(scratch), "PYTHONPATH": ""}


CONTESTANTS = {
    "raysim": _raysim,
    "flower": _flower,
    "pfl": _pfl,
    "pfl-unfused": _pfl_unfused,
    "pooled": _pooled,
    "in-process": _in_process,
}
