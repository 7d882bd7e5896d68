"""Run a real NVFlare job with slow and failing sites, and copy the server's logs to a folder.

    python nvflare_run.py scatter|controller|fedavg|quit|crash FOLDER

The last two run on a provisioned server and sites, each a process of its own. The others run in
NVFlare's simulator.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nvflare import FedJob
from nvflare.apis.dxo import DataKind
from nvflare.app_common.aggregators import InTimeAccumulateWeightedAggregator
from nvflare.app_common.np.np_model_persistor import NPModelPersistor
from nvflare.app_common.shareablegenerators import FullModelShareableGenerator
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather
from nvflare.fuel.flare_api.flare_api import new_secure_session
from nvflare.tool.poc.poc_commands import prepare_poc_provision
from nvflare_sites import ImpatientFedAvg, Pacer, Site

LOGS = ("log.txt", "log.json")
QUORUM, TIMEOUT = 3, 15
# What each site does in rounds 0, 1 and 2. Three answers close a round, so round 1 times out.
HURRIED = {
    "steady": ["work", "work", "work"],
    "uneven": ["work", "stall", "work"],
    "slow": ["stall", "stall", "work"],
    "failing": ["raise", "work", "stall"],
}
# The stock FedAvg waits for every site that is alive.
PATIENT = {
    "steady": ["work", "work", "work"],
    "slow": ["slow", "slow", "slow"],
    "failing": ["raise", "work", "raise"],
}
SCRIPTS = {"scatter": HURRIED, "controller": HURRIED, "fedavg": PATIENT}
# A site's process ends in round 1. NVFlare goes on without one that quits, and aborts on a crash.
DEPLOYED = {end: PATIENT | {"leaving": ["work", end]} for end in ("quit", "crash")}
SCRIPTS |= DEPLOYED


def make_job(kind, signals):
    script = SCRIPTS[kind]
    job = FedJob(name=kind, min_clients=2)
    job.to_server(NPModelPersistor(), id="persistor")
    job.to_server(Pacer(list(script), str(signals)), id="pacer")
    if kind == "scatter":
        aggregator = InTimeAccumulateWeightedAggregator(expected_data_kind=DataKind.WEIGHTS)
        job.to_server(aggregator, id="aggregator")
        job.to_server(FullModelShareableGenerator(), id="shareable_generator")
        workflow = ScatterAndGather(
            min_clients=QUORUM,
            num_rounds=3,
            wait_time_after_min_received=0,
            train_timeout=TIMEOUT,
            ignore_result_error=True,
            persistor_id="persistor",
        )
    elif kind == "controller":
        workflow = ImpatientFedAvg(QUORUM, TIMEOUT, rounds=3)
    else:
        workflow = FedAvg(num_clients=len(script), num_rounds=3, ignore_result_error=True)
    job.to_server(workflow)
    job.to_clients(Site(script, str(signals)), tasks=["train"])
    return job


def simulate(job, sites, workspace):
    job.simulator_run(str(workspace), clients=sites, threads=len(sites))
    return {name: (workspace / "server" / name).read_bytes() for name in LOGS}


def deploy(job, sites, workspace):
    prepare_poc_provision(sites, len(sites), str(workspace), None, False, "", None)
    (kits,) = workspace.glob("*/prod_00")
    job.export_job(str(workspace))
    # By default the server waits a minute and a half before it gives a dead site up.
    os.environ["NVFLARE_DEAD_CLIENT_GRACE_PERIOD"] = "1"
    os.environ["NVFLARE_DEAD_CLIENT_CHECK_LEAD_TIME"] = "1"

    def start(kind, name):
        module = f"nvflare.private.fed.app.{kind}.{kind}_train"
        options = ["secure_train=true", f"uid={name}", "org=nvidia", "config_folder=config"]
        line = [sys.executable, "-m", module, "-m", kits / name, "-s", f"fed_{kind}.json"]
        return subprocess.Popen([*line, "--set", *options], start_new_session=True)

    started = [start("server", "server"), *(start("client", site) for site in sites)]
    try:
        (admin,) = kits.glob("admin*")
        session = new_secure_session(admin.name, str(admin), timeout=120)
        while len(session.get_system_info().client_info) < len(sites):
            time.sleep(0.5)
        job_id = session.submit_job(str(workspace / job.name))
        session.monitor_job(job_id, timeout=300)
        result = Path(session.download_job_result(job_id), "workspace")
        session.close()
        return {name: (result / name).read_bytes() for name in LOGS}
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)


def main(kind, out):
    with tempfile.TemporaryDirectory() as scratch:
        signals, workspace = Path(scratch, "signals"), Path(scratch, "workspace")
        signals.mkdir()
        run = deploy if kind in DEPLOYED else simulate
        logs = run(make_job(kind, signals), list(SCRIPTS[kind]), workspace)
    Path(out).mkdir(parents=True, exist_ok=True)
    for name, text in logs.items():
        Path(out, name).write_bytes(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
