"""The server and clients of the Flower runs that flower_run.py starts, in both of Flower's APIs.

In round 1 `failing` fails and the rest work. In round 2 `slow` outlasts the timeout, `leaving`
leaves, and `failing` works. A fifth client connects after round 1 and is never invited.

Round 2's timeout is set from how long round 1 took, so that a busy machine makes nobody else late.
"""

import os
import sys
import time
from pathlib import Path

import flwr
import numpy as np
from flower_recorder import record
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import Client
from flwr.clientapp import ClientApp
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, ServerAppComponents, ServerConfig, SimpleClientManager
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

ROWS = {"steady": 10, "slow": 20, "failing": 30, "leaving": 40}
OPTIONS = {"fraction_evaluate": 0.0}


def out():
    return Path(os.environ["RUN_FOLDER"])


def wait_until(is_so):
    give_up = time.monotonic() + 200
    while not is_so() and time.monotonic() < give_up:
        time.sleep(0.2)


def train(name, number):
    """Each client's model is its own number of rows."""
    if (name, number) == ("failing", 1):
        raise RuntimeError("this client was told to fail")
    if (name, number) == ("leaving", 2):
        (out() / "leave").touch()
    if number == 2 and name in ("slow", "leaving"):
        wait_until((out() / "model.txt").exists)
    return [np.array([float(ROWS[name])])]


def timeout_after(seconds):
    return 2 * seconds + 8


def admit_fifth(connected):
    (out() / "join").touch()
    wait_until(lambda: len(connected()) == 5)


def finish(model):
    (out() / "draft.txt").write_text(str(model[0][0]))
    (out() / "draft.txt").rename(out() / "model.txt")


class FirstFour(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        if config["round"] == 2:
            admit_fifth(lambda: list(grid.get_node_ids()))
        messages = super().configure_train(server_round, arrays, config, grid)
        if config["round"] == 1:
            self.started = time.monotonic()
            self.first = {each.metadata.dst_node_id for each in messages}
        return [each for each in messages if each.metadata.dst_node_id in self.first]


message_server = ServerApp()
message_client = ClientApp()


@message_server.main()
def serve(grid, context):
    strategy = record(FirstFour(min_train_nodes=4, **OPTIONS), out() / "record")
    arrays, timeout = ArrayRecord([np.zeros(1)]), 150
    for number in (1, 2):
        arrays = strategy.start(grid, arrays, 1, timeout, ConfigRecord({"round": number})).arrays
        timeout = timeout_after(time.monotonic() - strategy.started)
    finish(arrays.to_numpy_ndarrays())


@message_client.train()
def reply(message, context):
    name = context.node_config["name"]
    content = {
        "arrays": ArrayRecord(train(name, message.content["config"]["round"])),
        "metrics": MetricRecord({"num-examples": ROWS[name]}),
        "about": ConfigRecord({"client-name": name}),
    }
    return Message(RecordDict(content), reply_to=message)


class LegacyFirstFour(LegacyFedAvg):
    def configure_fit(self, server_round, parameters, client_manager):
        if server_round == 2:
            admit_fifth(client_manager.all)
        wait_until(lambda: len(client_manager.all()) >= 4)
        cohort = super().configure_fit(server_round, parameters, client_manager)
        if server_round == 1:
            self.started = time.monotonic()
            self.first = {proxy.cid for proxy, _ in cohort}
        return [(proxy, ins) for proxy, ins in cohort if proxy.cid in self.first]

    def evaluate(self, server_round, parameters):
        if server_round == 2:
            finish(parameters_to_ndarrays(parameters))


class PacedServer(Server):
    def fit_round(self, server_round, timeout):
        if server_round == 2:
            timeout = timeout_after(time.monotonic() - self.strategy.started)
        return super().fit_round(server_round, timeout)


def legacy_parts():
    strategy = LegacyFirstFour(
        initial_parameters=ndarrays_to_parameters([np.zeros(1)]),
        on_fit_config_fn=lambda number: {"round": number},
        **OPTIONS,
    )
    strategy = record(strategy, out() / "record")
    server = PacedServer(client_manager=SimpleClientManager(), strategy=strategy)
    return {"server": server, "config": ServerConfig(num_rounds=2, round_timeout=150)}


class LegacyClient(Client):
    def __init__(self, name, survives_errors):
        self.name, self.survives_errors = name, survives_errors

    def fit(self, ins):
        try:
            model = ndarrays_to_parameters(train(self.name, ins.config["round"]))
        except RuntimeError as error:
            if self.survives_errors:
                raise
            return FitRes(Status(Code.FIT_NOT_IMPLEMENTED, str(error)), ins.parameters, 0, {})
        return FitRes(Status(Code.OK, ""), model, ROWS[self.name], {"client-name": self.name})


legacy_server = ServerApp(server_fn=lambda context: ServerAppComponents(**legacy_parts()))
legacy_client = ClientApp(client_fn=lambda context: LegacyClient(context.node_config["name"], True))

if __name__ == "__main__":  # With no SuperLink, as the oldest deployments run.
    address, name = sys.argv[1:]
    if name == "server":
        flwr.server.start_server(server_address=address, **legacy_parts())
    else:
        flwr.client.start_client(server_address=address, client=LegacyClient(name, False))
