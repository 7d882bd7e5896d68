"""Machines made of Linux namespaces, on a switch with no route out, and a Ray cluster on them.

    with ray_cluster() as lab:
        lab["head"].run(*RAYSIM, "run", "phones", "--address", lab.address, "--out", "out")
        lab["a"].kill()
        lab.start_worker("a")

Each machine has its own network, processes, host name, home and temporary folder. The workers
cannot see `lab.desk`, where commands run. Everything ends with this process, however that ends.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

# As the installed commands run: -P keeps the current folder off the path.
PYTHON = [sys.executable, "-P"]
RAYSIM = [*PYTHON, "-m", "raysim"]
RAY = [*PYTHON, "-m", "ray.scripts.scripts"]
ADDRESSES = {"head": "10.77.0.1", "a": "10.77.0.2", "b": "10.77.0.3", "laptop": "10.77.0.4"}
WORKER_CPUS = 4
DISK = "/var/tmp"  # Each machine's own. Short, because Ray's sockets go there.
_APART = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_HOLD = "echo ready; cat; exit"  # until its input closes; the shell reaps orphans meanwhile
_BOOT = f"""set -e
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
if [ "$3" ]; then mount -t tmpfs hidden "$3"; fi
mount --bind "$2/$1" {DISK}
{_HOLD}"""


def obstacle():
    """Why there can be no such machines here, or None."""
    for tool in ("unshare", "nsenter", "ip"):
        if not shutil.which(tool):
            return f"needs `{tool}`, from util-linux or iproute2"
    if any(Path(path).resolve().is_relative_to(DISK) for path in (__file__, sys.prefix)):
        return f"the machines mount their own {DISK}, where this checkout is"
    wire = f"ip link add type bridge && ip link add type veth && mount --bind /tmp {DISK}"
    trial = subprocess.run([*_unshare(), *_APART, "sh", "-c", wire], capture_output=True, text=True)
    return f"namespaces are not allowed here: {trial.stderr.strip()}" if trial.returncode else None


def _unshare():
    return ["unshare", "--map-root-user"] if os.geteuid() else ["unshare"]


def _enter(pid, *namespaces):
    user = ["--user", "--preserve-credentials"] if os.geteuid() else []
    return ["nsenter", f"--target={pid}", *user, *namespaces]


def _hold(command):
    holder = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    first = holder.stdout.readline()
    assert first == b"ready\n", first
    return holder


class Machine:
    def __init__(self, lab, name, sees_desk):
        self.name, self.ip, self.disk = name, ADDRESSES[name], lab.folder / name
        (self.disk / "home").mkdir(parents=True, exist_ok=True)
        plain = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("RAY_") and not key.lower().endswith("_proxy")
        }
        self.environment = plain | {
            "HOME": f"{DISK}/home",
            "TMPDIR": DISK,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_TOKEN": lab.token,
        }
        self.folder = lab.desk if sees_desk else DISK
        switch = _enter(lab.switch.pid, "--net")
        boot = ["sh", "-c", _BOOT, "boot", name, lab.folder, "" if sees_desk else lab.desk]
        self._holder = _hold([*switch, "unshare", *_APART, *boot])
        (self._init,) = psutil.Process(self._holder.pid).children()
        port = f"port{self._init.pid}"
        plug = f"ip link add {port} master switch up type veth peer eth0 netns {self._init.pid}"
        subprocess.run([*switch, *plug.split()], check=True)
        up = f"ip link set lo up && ip address add {self.ip}/24 dev eth0 && ip link set eth0 up"
        self.check("sh", "-c", up)

    def entrance(self):
        """The words that put a command on this machine."""
        enter = _enter(self._init.pid, "--net", "--mount", "--uts", "--pid")
        return [*enter, "env", f"--chdir={self.folder}"]

    def start(self, *command, **variables):
        """Start a command, with its errors in its output. A variable that is None is unset."""
        environment = self.environment | variables
        return subprocess.Popen(
            [*self.entrance(), *map(str, command)],
            env={key: value for key, value in environment.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *command, **variables):
        return finish(self.start(*command, **variables))

    def check(self, *command, **variables):
        status, output = self.run(*command, **variables)
        assert status == 0, output
        return output

    def processes(self):
        """What runs on the machine, by the ids that this process knows them by."""
        namespace, found = Path(f"/proc/{self._init.pid}/ns/pid").readlink(), set()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                is_here = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if is_here and process.status() != psutil.STATUS_ZOMBIE:
                    found.add(process)
        return found

    def unroutable(self):
        """How often the machine has tried an address beyond the switch."""
        lines = Path(f"/proc/{self._init.pid}/net/snmp").read_text().splitlines()
        return int(dict(zip(lines[0].split(), lines[1].split(), strict=True))["OutNoRoutes"])

    def kill(self):
        """Pull the plug: the kernel kills every process of the machine along with the first."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._init.kill()
        if self._holder.returncode is None:
            self._holder.communicate()


def finish(process, seconds=600):
    """The exit status and output of a command that a machine has started."""
    try:
        output = process.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return process.returncode, output


def until(condition, process=None):
    """Wait for something, which the process must live to see."""
    for _ in range(3000):
        if condition():
            return
        assert process is None or process.poll() is None, finish(process)[1]
        time.sleep(0.1)
    raise TimeoutError("it never happened")


def has_rounds(folder):
    parts = (folder / "rounds.parquet").glob("part-*.parquet")
    return sum(len(pd.read_parquet(part)) for part in parts) >= 3


class Lab(dict):
    """The machines, by name."""

    address = f"{ADDRESSES['head']}:6379"
    dashboard = f"http://{ADDRESSES['head']}:8265"

    def __init__(self, folder, switch):
        self.folder, self.switch, self.token = folder, switch, secrets.token_hex(16)
        self.desk = folder / "desk"
        self.desk.mkdir()
        names = {"localhost": "127.0.0.1"} | ADDRESSES
        (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))

    def boot(self, name, sees_desk=True):
        if name in self:
            self[name].kill()
        self[name] = Machine(self, name, sees_desk)
        if name == "head":
            # Without this file, a head asks cloud metadata addresses where it is running.
            (self[name].disk / "home" / "ray_bootstrap_config.yaml").write_text("{}")
        return self[name]

    def start_head(self):
        dashboard = f"--dashboard-host={ADDRESSES['head']}"
        _start_ray(self.boot("head"), "--head", "--port=6379", "--num-cpus=0", dashboard)

    def start_autoscaling_head(self):
        """A head with no workers, whose autoscaler may start two of 2 CPUs on its own machine."""
        small = {"object_store_memory": 200_000_000}
        kinds = {
            "ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0},
            "worker": {"resources": {"CPU": 2} | small, "min_workers": 0, "max_workers": 2},
        }
        provider = {"type": "fake_multinode", "use_node_id_as_ip": True}
        provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
        config = {
            "cluster_name": "growing",
            "max_workers": 2,
            "provider": provider | {"gcs_address": self.address},
            "available_node_types": {name: {"node_config": {}} | kinds[name] for name in kinds},
            "head_node_type": "ray.head.default",
            "auth": {},
            "file_mounts": {},
            "idle_timeout_minutes": 10,
        }
        steps = ("initialization", "setup", "head_setup", "worker_setup")
        config |= {
            f"{step}_commands": [] for step in (*steps, "head_start_ray", "worker_start_ray")
        }
        config["cluster_synced_files"] = []
        head = self.boot("head")
        (head.disk / "autoscaling.json").write_text(json.dumps(config))
        head.environment |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        options = ["--num-cpus=0", "--include-dashboard=false"]
        _start_ray(head, "--head", *options, f"--autoscaling-config={DISK}/autoscaling.json")

    def start_worker(self, name):
        """Start worker "a" or "b", or replace it. Its label `site` is its name."""
        options = [
            f"--address={self.address}",
            f"--num-cpus={WORKER_CPUS}",
            f"--labels=site={name}",
        ]
        _start_ray(self.boot(name, sees_desk=False), *options)


def _start_ray(machine, *options):
    common = [f"--node-ip-address={machine.ip}", "--object-store-memory=200000000"]
    # Into a file, because the node's processes would hold a pipe open.
    logged = ["sh", "-c", f'"$@" >{DISK}/start.log 2>&1 || ! cat {DISK}/start.log', "start"]
    machine.check(
        *logged,
        *RAY,
        "start",
        "--disable-usage-stats",
        *common,
        *options,
        # A worker process for each CPU, started ahead, only slows a machine that they all share.
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
    )


@contextlib.contextmanager
def network():
    """A lab with no machines yet."""
    with tempfile.TemporaryDirectory(prefix="lab", dir="/tmp") as folder:
        wire = f"set -e; ip link add switch up type bridge; {_HOLD}"
        switch = _hold([*_unshare(), "--net", "sh", "-c", wire])
        lab = Lab(Path(folder), switch)
        try:
            yield lab
        finally:
            for machine in lab.values():
                machine.kill()
            switch.communicate()


@contextlib.contextmanager
def ray_cluster():
    """A head with no CPUs, workers "a" and "b", and a "laptop" that is no node."""
    with network() as lab:
        lab.start_head()
        lab.start_worker("a")
        lab.start_worker("b")
        lab.boot("laptop")
        yield lab
