"""What each tracker's own store holds, read back with nothing of raysim's."""

import json
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Stored:
    """One run. A curve has every point that was written, in order, repeated steps included."""

    name: str = ""
    sweep: str | None = None
    is_finished: bool | None = None
    parameters: dict = field(default_factory=dict)
    curves: dict = field(default_factory=lambda: defaultdict(list))
    final: dict = field(default_factory=dict)

    def add(self, name, step, value):
        if name.startswith("final/"):
            self.final[name.removeprefix("final/")] = value
        else:
            self.curves[name].append((step, value))


def tensorboard():
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    runs = defaultdict(Stored)
    for file in sorted(Path().rglob("events.out.tfevents.*")):
        run = runs[file.parent]
        run.name = file.parents[1].name
        for event in LegacyEventFileLoader(str(file)).Load():
            for each in event.summary.value:
                if each.metadata.plugin_data.plugin_name == "hparams":
                    start = parse_session_start_info_plugin_data(each.metadata.plugin_data.content)
                    for key, value in start.hparams.items():
                        run.parameters[key] = getattr(value, value.WhichOneof("kind"))
                else:
                    run.add(each.tag, event.step, each.simple_value)
    return list(runs.values())


def mlflow(experiment="raysim"):
    from mlflow import MlflowClient

    client, runs = MlflowClient(), []
    for found in client.search_runs([client.get_experiment_by_name(experiment).experiment_id]):
        info, data = found.info, found.data
        run = Stored(info.run_name, data.tags.get("sweep"), info.status == "FINISHED")
        for key, value in data.params.items():
            run.parameters[key] = _number_or_text(data.tags.get(key, value))
        for name in data.metrics:
            for point in sorted(client.get_metric_history(info.run_id, name), key=lambda p: p.step):
                run.add(name, point.step, point.value)
        runs.append(run)
    return runs


def wandb(project="raysim"):
    """An offline run has a file for each time that it was opened, all with its id."""
    runs = defaultdict(Stored)
    for file in sorted(Path().rglob("offline-run-*/*.wandb"), key=lambda f: f.stat().st_mtime_ns):
        for record in _records(file.read_bytes()):
            kind = record.WhichOneof("record_type")
            if kind == "run":
                assert record.run.project == project
                run = runs[record.run.run_id]
                run.name, run.sweep = record.run.display_name, record.run.run_group or None
            elif kind == "config":
                run.parameters |= _values(record.config.update)
            elif kind == "history":
                values = _values(record.history.item)
                for name in (name for name in values if not name.startswith("_")):
                    run.add(name, values["_step"], values[name])
            elif kind == "summary":
                for name, value in _values(record.summary.update).items():
                    if name.startswith("final/"):
                        run.add(name, None, value)
            elif kind == "exit":
                run.is_finished = record.exit.exit_code == 0
    return list(runs.values())


def _records(content):
    """LevelDB's log: blocks of 32 KiB, in which a record's last piece is of kind 1 or 4."""
    from wandb.proto.wandb_internal_pb2 import Record

    at, pieces = 7, b""
    while at < len(content):
        if (room := -at % 2**15) < 7:
            at += room
        _, size, kind = struct.unpack_from("<IHB", content, at)
        pieces, at = pieces + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def _values(items):
    return {each.key or ".".join(each.nested_key): json.loads(each.value_json) for each in items}


def _number_or_text(text):
    try:
        return float(text)
    except ValueError:
        return text
