"""The real command as a process, and the faults that can be injected into it."""

import contextlib
import json
import signal
import subprocess
import time

import psutil
import tomli_w

import raysim
from raysim.results import checkpoint
from tests.cluster import nodes

SIGNALS = {
    "kill -9 of the command": signal.SIGKILL,
    "SIGTERM": signal.SIGTERM,
    "Ctrl-C": signal.SIGINT,
}
CLIENT, DRIVER, WORKER = "client actor killed", "driver actor killed", "worker killed"
NODE = "worker node lost"


class Target:
    """`raysim run`, or `raysim sweep` if the job has variants, on a Ray of its own or in a lab."""

    def __init__(self, desk, name, job, lab=None):
        self.desk, self.out, self.lab = desk, desk / name, lab
        self.is_sweep, self.descendants = "variants" in job, set()
        hosts = {} if self.is_sweep else {"actors": 2}
        cluster = hosts | {"cpus_per_actor": 1, "checkpoint_every": 0.2}
        (desk / f"{name}.toml").write_text(tomli_w.dumps(job))
        (desk / f"{name}-cluster.toml").write_text(tomli_w.dumps(cluster))
        words = [f"{name}.toml", "--out", name, "--cluster", f"{name}-cluster.toml"]
        self.first = ["sweep", *words, "--parallel", "2"] if self.is_sweep else ["run", *words]
        self.process = self.start(self.first)

    def start(self, words):
        logged = ["sh", "-c", f'exec "$@" >>{self.out.name}.log 2>&1', "raysim", *nodes.RAYSIM]
        if self.lab:
            return self.lab["head"].start(*logged, *words, "--address", self.lab.address)
        # A shell's background job would otherwise pass on that it ignores Ctrl-C.
        return subprocess.Popen(["env", "--default-signal=INT", *logged, *words], cwd=self.desk)

    def folders(self):
        files = self.out.glob("*/run.json" if self.is_sweep else "run.json")
        return sorted(file.parent for file in files if ".unfinished-" not in file.parent.name)

    def saved_rounds(self):
        return sum(checkpoint.round_of(checkpoint.latest(each)) for each in self.folders())

    def await_round(self, number):
        while self.process.poll() is None and self.saved_rounds() < number:
            time.sleep(0.1)

    def inject(self, kind, rng):
        """Returns whether there was anything left for this fault to hit."""
        if self.process.poll() is not None:
            return False
        if kind == NODE:
            addresses = [actor["address"] for actor in self.actors(kind)]
            if addresses:
                names = {address: name for name, address in nodes.ADDRESSES.items()}
                self.lab.start_worker(names[rng.choice(addresses)])
            return bool(addresses)
        alive = {each.pid: each for each in psutil.Process(self.process.pid).children(True)}
        self.descendants |= {*alive.values()}
        if kind in SIGNALS:
            self.process.send_signal(SIGNALS[kind])
            self.process.wait(600)
            self.process = self.start(self.first if self.is_sweep else ["resume", self.out.name])
            return True
        pids = [actor["pid"] for actor in self.actors(kind) if actor["pid"] in alive]
        with contextlib.suppress(psutil.NoSuchProcess):
            if pids:
                alive[rng.choice(pids)].kill()
                return True
        return False

    def actors(self, kind):
        """Those of the runs under way. A sweep's worker is listed as a client actor."""
        infos = [json.loads((each / "run.json").read_text()) for each in self.folders()]
        actors = [each for info in infos if info["status"] == "running" for each in info["actors"]]
        return [each for each in actors if (each["role"] == "driver") == (kind == DRIVER)]

    def runs(self):
        """With their twins, once the command has ended."""
        status = self.process.wait(3600)
        for each in self.descendants:  # Two of Ray's agents outlive a kill -9 by a minute.
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        assert status == 0, (self.desk / f"{self.out.name}.log").read_text()[-3000:]
        result = raysim.load(self.out)
        runs = result.runs if self.is_sweep else [result]
        return runs + [raysim.load(twin) for run in runs for twin in run.path.glob("twins/ideal")]
