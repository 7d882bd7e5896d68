"""The parts of the NVFlare jobs that nvflare_run.py starts. Files pace the sites, not clocks."""

import os
import time
from pathlib import Path

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, MetaKey
from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_component import FLComponent
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.workflows.base_fedavg import BaseFedAvg


def wait_for(path):
    give_up = time.monotonic() + 120
    while not path.exists() and time.monotonic() < give_up:
        time.sleep(0.05)


class Site(Executor):
    """Does what its script says in each round: work, raise, stall until it closes, or exit."""

    def __init__(self, script: dict, signals: str):
        super().__init__()
        self.script, self.signals = script, signals

    def handle_event(self, event_type, fl_ctx):
        if event_type == EventType.START_RUN:
            Path(self.signals, fl_ctx.get_identity_name()).touch()

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        number = shareable.get_header(AppConstants.CURRENT_ROUND)
        action = self.script[fl_ctx.get_identity_name()][number]
        if action == "raise":
            raise RuntimeError("this site was told to fail")
        if action in ("quit", "crash"):
            os._exit(0 if action == "quit" else 1)
        if action == "stall":
            wait_for(Path(self.signals, f"closed-{number}"))
            time.sleep(0.5)
        if action == "slow":
            time.sleep(2)
        meta = {MetaKey.NUM_STEPS_CURRENT_ROUND: 1}
        return DXO(DataKind.WEIGHTS, {"numpy_key": np.ones((3, 3))}, meta).to_shareable()


class Pacer(FLComponent):
    """On the server: holds the first round until the sites are up, and signals each round's end."""

    def __init__(self, sites: list, signals: str):
        super().__init__()
        self.sites, self.signals, self.closed = sites, signals, 0

    def handle_event(self, event_type, fl_ctx):
        if event_type == AppEventType.TRAINING_STARTED:
            for site in self.sites:
                wait_for(Path(self.signals, site))
        elif event_type == AppEventType.BEFORE_AGGREGATION:
            Path(self.signals, f"closed-{self.closed}").touch()
            self.closed += 1


class ImpatientFedAvg(BaseFedAvg):
    """A ModelController with a quorum and a timeout, which the stock FedAvg has not."""

    def __init__(self, quorum: int, timeout: int, rounds: int):
        super().__init__(num_rounds=rounds, ignore_result_error=True)
        self.quorum, self.timeout, self.rounds = quorum, timeout, rounds

    def run(self):
        model = self.load_model()
        for number in range(self.rounds):
            self.info(f"Round {number} started.")
            model.current_round = self.current_round = number
            results = self.send_model_and_wait(
                targets=self.sample_clients(),
                data=model,
                min_responses=self.quorum,
                timeout=self.timeout,
            )
            model = self.update_model(model, self.aggregate(results))
