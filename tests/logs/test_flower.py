"""The Flower recorder: on real runs, on what real runs wrote, and on stand-ins for rarer cases.

The outcomes expected of the real runs follow from the script in systems/flower_app.py.
"""

import ast
import itertools
import pickle
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import raysim
from integrations import flower_recorder
from integrations.flower_recorder import record
from tests.logs.systems import environment
from tests.support import ROOT

FIXTURES = Path(__file__).resolve().parent / "fixtures/flower"
KINDS = ["message", "legacy", "grpc"]
ROWS = {"steady": 10, "slow": 20, "failing": 30, "leaving": 40}
EXPECTED = {
    "steady": ["complete", "complete"],
    "slow": ["complete", "late"],
    "failing": ["failed", "complete"],
    "leaving": ["complete", "dropped"],
}


def table(name, folder="record"):
    return pd.read_csv(Path(folder, f"{name}.csv"), dtype={"client": str}, keep_default_na=False)


def last_rows(folder="record"):
    return table("log", folder).drop_duplicates(["round", "client"], keep="last")


def outcomes(folder="record"):
    return last_rows(folder).groupby("client")["outcome"].agg(list).to_dict()


def check_record(folder):
    assert outcomes(folder) == EXPECTED
    log = last_rows(folder)
    assert (log["ended_at"] == "").tolist() == (log["outcome"] == "dropped").tolist()
    rows = pd.to_numeric(table("roster", folder).set_index("client")["rows"])
    assert rows.dropna().to_dict() == ROWS
    (fifth,) = rows.index[rows.isna()]
    starts = table("log", folder).query("outcome == 'open'").groupby("round")["selected_at"].min()
    online = table("online", folder).set_index("client")["start"]
    assert online.to_dict() == dict.fromkeys(ROWS, starts[1]) | {fifth: starts[2]}


def check_audit(folder):
    audit = raysim.audit_log(
        folder / "log.csv", roster=folder / "roster.csv", online=folder / "online.csv"
    )
    clients = audit.clients.set_index("name")
    (fifth,) = set(clients.index) - set(ROWS)
    assert clients["selected"].to_dict() == dict.fromkeys(ROWS, 2) | {fifth: 0}
    assert clients["accepted"].to_dict() == dict.fromkeys(ROWS, 1) | {"steady": 2, fifth: 0}
    assert clients["rows"].drop(fifth).to_dict() == ROWS
    counts = audit.rounds[["complete", "failed", "late", "dropped"]]
    assert counts.to_numpy().tolist() == [[3, 1, 0, 0], [2, 0, 1, 1]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_real_runs_record_is_as_the_run_was_scripted(kind):
    check_record(FIXTURES / kind)


@pytest.mark.parametrize("kind", KINDS)
def test_the_audit_reads_a_real_runs_record(kind):
    check_audit(FIXTURES / kind)


@pytest.fixture(scope="module")
def run_flower(tmp_path_factory):
    pins = ROOT / "benchmarks/requirements/flower.txt"
    return environment.install(tmp_path_factory.mktemp("flower"), "flwr", "--constraint", pins)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_real_run_is_recorded_and_trains_as_it_would_have(run_flower, kind):
    out = run_flower("flower_run.py", kind)
    check_record(out / "record")
    # A client's model is its rows, and the last round averages steady's and failing's by rows.
    assert float((out / "model.txt").read_text()) == pytest.approx((10 * 10 + 30 * 30) / 40)
    check_audit(out / "record")


def test_the_recorder_imports_only_flower_and_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(flower_recorder.__file__).read_text())))
    modules = [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {each.partition(".")[0] for each in modules} - sys.stdlib_module_names == {"flwr"}


class Grid:
    def __init__(self, nodes):
        self.nodes, self.replies = list(nodes), []

    def get_node_ids(self):
        return self.nodes

    def pull_messages(self, message_ids):
        return iter(self.replies)


class Strategy:
    """Invites the nodes that its config lists, from a generator, and keeps what it was given."""

    def configure_train(self, server_round, arrays, config, grid):
        for node in config["invite"]:
            sent = {"dst_node_id": node, "message_id": f"to-{node}", "created_at": time.time()}
            yield SimpleNamespace(metadata=SimpleNamespace(**sent, ttl=config["ttl"]))

    def aggregate_train(self, server_round, replies):
        self.given = list(replies)
        return self.model, None

    model = "model"


def reply(node, answer):
    """The answer is an error's code, or else the client's name, or None for a nameless update."""
    content = SimpleNamespace(
        metric_records={"metrics": {"num-examples": node}},
        config_records={"about": {"client-name": answer}} if answer else {},
    )
    return SimpleNamespace(
        metadata=SimpleNamespace(reply_to_message_id=f"to-{node}"),
        has_error=lambda: isinstance(answer, int),
        error=SimpleNamespace(code=answer),
        content=content,
    )


def invite(strategy, nodes, idle=(), ttl=3600):
    grid = Grid([*nodes, *idle])
    sent = strategy.configure_train(1, None, {"invite": nodes, "ttl": ttl}, grid)
    assert [message.metadata.dst_node_id for message in sent] == list(nodes)
    return grid


def play(strategy, answers, silent=(), idle=(), ttl=3600):
    grid = invite(strategy, [*answers, *silent], idle, ttl)
    grid.replies = list(itertools.starmap(reply, answers.items()))
    result = strategy.aggregate_train(1, iter(grid.pull_messages([])))
    assert (strategy.given, result) == (grid.replies, (strategy.model, None))
    assert "pull_messages" not in vars(grid)


@pytest.mark.parametrize(
    ("code", "ttl", "outcome"),
    [
        (2, 3600, "failed"),  # The ClientApp raised.
        (8, 3600, "failed"),  # Its process crashed.
        (5, 3600, "dropped"),  # The node is offline.
        (3, 3600, "dropped"),  # The message is gone before its time.
        (3, 0, "late"),  # The message expired.
        (4, 3600, "late"),  # The reply expired.
    ],
)
def test_an_error_reply_has_the_outcome_of_its_code(code, ttl, outcome):
    play(record(Strategy(), "record"), {1: None, 2: code}, ttl=ttl)
    assert outcomes() == {"node-1": ["complete"], "node-2": [outcome]}


def test_updates_that_make_no_model_are_abandoned():
    strategy = record(Strategy(), "record")
    strategy.model = None
    play(strategy, {1: "a"}, silent=[2])
    assert outcomes() == {"a": ["abandoned"], "node-2": ["late"]}


def test_a_reply_that_was_not_seen_to_arrive_has_no_end_time():
    strategy = record(Strategy(), "record")
    invite(strategy, [1])
    strategy.aggregate_train(1, [reply(1, "a")])
    assert last_rows()[["outcome", "ended_at"]].to_numpy().tolist() == [["complete", ""]]


def test_a_restart_counts_on_and_leaves_the_broken_round_open():
    first = record(Strategy(), "record")
    play(first, {1: "a", 2: "b"})
    invite(first, [1, 2])
    before = Path("record/log.csv").read_text()
    Path("record/log.csv").write_text(before + "2,a,comp")
    play(record(Strategy(), "record"), {1: "a"}, silent=[2])
    assert Path("record/log.csv").read_text().startswith(before)
    assert outcomes() == {"a": ["complete", "open", "complete"], "b": ["complete", "open", "late"]}
    spells = table("online").query("client == 'a'")
    assert spells["end"].iloc[0] <= spells["start"].iloc[1]
    assert spells["end"].iloc[1] == ""


def test_the_audit_leaves_out_the_round_that_a_crash_broke_off():
    first = record(Strategy(), "record")
    play(first, {1: "007", 2: "1.0"})
    invite(first, [1, 2])
    play(record(Strategy(), "record"), {1: "007"}, silent=[2])
    audit = raysim.audit_log("record/log.csv", "record/roster.csv", online="record/online.csv")
    assert audit.clients.set_index("name")["accepted"].to_dict() == {"007": 2, "1.0": 1}
    assert len(audit.rounds) == 2


def test_a_name_joins_the_nodes_of_one_client_in_earlier_rows_too():
    strategy, name = record(Strategy(), "record"), 'ward "7", Malmö'
    play(strategy, {1: name})
    play(strategy, {}, silent=[5])
    play(strategy, {5: name})
    assert outcomes() == {name: ["complete", "late", "complete"]}
    assert table("roster").to_numpy().tolist() == [[name, 5]]
    assert set(table("online")["client"]) == {name}


def test_the_audit_takes_a_client_that_was_invited_under_two_node_ids():
    strategy = record(Strategy(), "record")
    play(strategy, {1: "a", 2: "b"})
    play(strategy, {3: "a", 2: "b"}, silent=[1])
    audit = raysim.audit_log("record/log.csv", "record/roster.csv", online="record/online.csv")
    assert audit.clients.set_index("name")["accepted"].to_dict() == {"a": 2, "b": 2}


def test_a_client_is_online_from_the_round_that_saw_it_until_the_one_that_did_not():
    strategy = record(Strategy(), "record")
    for idle in ([2], [2], [], [2]):
        play(strategy, {1: None}, idle=idle)
    starts = last_rows()["selected_at"].tolist()
    assert table("online").to_numpy().tolist() == [
        ["node-1", starts[0], ""],
        ["node-2", starts[0], starts[2]],
        ["node-2", starts[3], ""],
    ]


def test_what_was_added_to_the_roster_by_hand_is_kept():
    Path("record").mkdir()
    Path("record/roster.csv").write_text("client,rows,segment\na,,urban\nunseen,9,rural\n")
    play(record(Strategy(), "record"), {4: "a"})
    assert table("roster").to_numpy().tolist() == [["a", 4, "urban"], ["unseen", 9, "rural"]]


@pytest.mark.parametrize("path", ["record", "record/log.csv"])
def test_training_goes_on_when_the_folder_cannot_be_used(path, caplog):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("someone,else's\nfile,here\n")
    play(record(Strategy(), "record"), {1: "a"})
    assert "could not record this round" in caplog.text
    assert Path(path).read_text() == "someone,else's\nfile,here\n"


def test_the_strategys_own_error_passes_through_and_leaves_the_round_open():
    class Raising(Strategy):
        def aggregate_train(self, server_round, replies):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        play(record(Raising(), "record"), {1: None})
    assert outcomes() == {"node-1": ["open"]}


def test_the_strategy_is_the_same_object_and_can_still_be_pickled():
    strategy = Strategy()
    assert record(strategy, "record") is strategy
    play(pickle.loads(pickle.dumps(strategy)), {1: "a"})
    assert outcomes() == {"a": ["complete"]}


def test_what_is_no_strategy_is_refused():
    with pytest.raises(TypeError, match="takes a Flower strategy"):
        record(object(), "record")


def test_a_legacy_workflow_that_bypasses_the_proxies_gives_outcomes_and_no_end_times():
    proxies = {cid: SimpleNamespace(cid=cid, fit=None) for cid in "12"}
    strategy = SimpleNamespace(
        configure_fit=lambda *_: [(proxy, None) for proxy in proxies.values()],
        aggregate_fit=lambda *_: ("model", {}),
    )
    record(strategy, "record").configure_fit(1, None, SimpleNamespace(all=lambda: proxies))
    update = SimpleNamespace(num_examples=3, metrics={})
    assert strategy.aggregate_fit(1, [(proxies["1"], update)], [Exception()]) == ("model", {})
    assert outcomes() == {"node-1": ["complete"], "node-2": ["failed"]}
    assert set(last_rows()["ended_at"]) == {""}
    assert [proxy.fit for proxy in proxies.values()] == [None, None]
