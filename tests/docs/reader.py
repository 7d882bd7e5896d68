"""A reader who tries each example in the current folder, shortened, and looks at what it gave."""

import contextlib
import io
import math
import re
import shlex
import subprocess
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import tomli_w

import raysim
from raysim.engine.backends.planner import Planner
from raysim.job.load import load_job
from raysim.job.schema.cluster import Resources, load_resources
from raysim.job.schema.segment import Segment
from tests.docs.pages import verb_for
from tests.support import ROOT, command, settings

# A job gets ROUNDS at most, an extension ROUNDS more, and a sweep SEEDS at most. Some need less.
ROUNDS, SEEDS = 2, 2
ONE_SEED = {"heart-disease", "long-tail", "phones", "private", "q-ffl", "remedies", "stragglers"}
SHORTER = {
    "heart-disease": {"local.steps": 5},
    "hospitals": {"time_scale": 0.5},
    "long-tail": {"data.path": "images", "data.long_tail": 0.9},
    "lora": {"data.path": "plays.txt", "segments.old.members": ["Sailor A"], "round.clients": 2},
    "million": {"segments.urban.clients": 700, "segments.rural.clients": 300, "round.clients": 10},
    "niid-bench": {"data.path": "images", "local.epochs": 1},
    "stragglers": {"local.epochs": 2, "segments.all.rows": 20},
}

# Blocks that show a data file, by how they begin: its name, and a job that reads it.
SAMPLES = {
    '{"users"': ("leaf.json", {"data": {"source": "leaf", "path": "leaf.json"}}),
    "First Sailor:": ("play.txt", {"data": {"source": "text", "path": "play.txt"}}),
    "client,start": ("on.csv", {"segments": {"all": {"clients": 2, "trace": {"path": "on.csv"}}}}),
}


class Reader:
    def __init__(self, backend, on_ray):
        """Only on Ray are reports written, and a cluster file's actors started."""
        self.backend, self.on_ray, self.names = backend, on_ray, {}

    def follow(self, example):
        """A block in a language that has no method here fails."""
        getattr(self, example.language)(example.text)

    def usage(self, text):
        verb = text.split()[1]
        help_ = succeed(verb, "--help")
        assert f" {verb} [OPTIONS]" in help_
        assert [word for word in text.split()[2:] if word not in help_] == []

    def sh(self, text):
        if text == "make run":
            dry = ["make", "--silent", "--dry-run", "--assume-old=.venv/installed", "run"]
            recipe = subprocess.check_output(dry, cwd=ROOT, text=True).strip()
            text = recipe.removeprefix(".venv/bin/").replace("jobs/", shlex.quote(f"{ROOT}/jobs/"))
        line, _, file = text.partition(" > ")
        program, verb, *words = shlex.split(line)
        assert program == "raysim", "List it in test_examples.py."
        assert "--address" not in line, "It needs a cluster. List it in test_examples.py."
        with self._hosted(reports=verb == "report" or (self.on_ray and verb != "sweep")):
            output = getattr(self, f"_{verb.strip('-')}")(verb, words)
        if file:
            Path(file).write_text(output)

    def python(self, text):
        """A page's blocks share their names. One that begins with `# NAME.py` is that file."""
        before = _results()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._hosted(reports=False))
            for name in ("run", "plan", "sweep", "advise", "train_jointly"):
                stack.enter_context(mock.patch.object(raysim, name, _short(getattr(raysim, name))))
            printed = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            exec(text, self.names)
        if file := re.match(r"# (\w+\.py)\n", text):
            Path(file[1]).write_text(text)
            return
        made = _results() - before
        assert made
        for path in made:
            if path.name in ("run.json", "joint.json"):
                assert_sound(raysim.load(path.parent))
        assert len(printed.getvalue().splitlines()) >= 2 * text.count("print(")
        assert "Empty DataFrame" not in printed.getvalue()
        for picture in re.findall(r'savefig\("(.*?)"', text):
            assert Path(picture).read_bytes().startswith(b"\x89PNG")

    def toml(self, text):
        """A file that begins with its name, a cluster file, or all or a part of a job."""
        keys = tomllib.loads(text)
        if file := re.match(r"# (\w+\.toml)\n", text):
            Path(file[1]).write_text(text)
            self.sh(f"raysim check {file[1]}")
        elif keys.keys() <= Resources.model_fields.keys():
            self._cluster_file(text, keys)
        elif "sites" in keys:
            Path("example.toml").write_text(text)
            self.sh(f"raysim {verb_for(keys)} example.toml")
        elif keys.keys() <= Segment.model_fields.keys():
            self._job(
                {
                    "data": {"source": "quadratic"},
                    "segments": {"all": {"clients": 40, "target": 1} | keys},
                }
            )
        else:
            self._job(keys)

    def text(self, text):
        ((file, job),) = [each for start, each in SAMPLES.items() if text.startswith(start)]
        Path(file).write_text(text)
        self._job(job)

    json = text

    def _job(self, keys):
        fleet = {} if "data" in keys else {"segments": {"all": {"clients": 12}}}
        job = {"rounds": ROUNDS, "data": {"source": "digits"}} | fleet | keys
        Path("example.toml").write_text(tomli_w.dumps(job))
        self.sh(f"raysim {'sweep' if 'variants' in keys else 'run'} example.toml")

    def _cluster_file(self, text, keys):
        Path("cluster.toml").write_text(text)
        resources = load_resources("cluster.toml", None)
        assert resources.model_fields_set == keys.keys()
        assert not resources.address, "It needs a cluster. List it in test_examples.py."
        if self.on_ray:
            self._run("run", ["drift", "--cluster", "cluster.toml", "--out", "hosted"])
            run = raysim.load("hosted")
            assert run.info["cluster"] == resources.as_written()

    @contextlib.contextmanager
    def _hosted(self, reports):
        def backend(resources, threads=None):
            return contextlib.nullcontext(self.backend if resources else Planner())

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch("raysim.api._backend", backend))
            if not reports:
                stack.enter_context(mock.patch("raysim.report.page.write_report"))
            yield

    def _run(self, verb, words):
        changes = shorter(words[0])
        output = succeed(verb, *words, *settings(changes))
        run = raysim.load(_folder_in(output, words))
        assert_sound(run, changes["rounds"])
        assert (run.info["trainer"] is None) == (verb == "plan")
        assert (run.path / "report.html").exists() == self.on_ray
        assert "Distance from fair" in output
        return output

    def _plan(self, verb, words):
        return (self._joint if "sites" in keys_of(words[0]) else self._run)(verb, words)

    def _joint(self, verb, words):
        """With no actors, which are slow to start. tests/joint shows that they change no bit."""
        here = ["--actors", 0] if verb == "joint" else []
        output = succeed(verb, *words, *settings(shorter(words[0])), *here)
        run = raysim.load(_folder_in(output, words))
        assert_sound(run, ROUNDS)
        assert run.info["trained"] == (verb == "joint")
        assert run.finding in " ".join(output.split())
        return output

    def _resume(self, verb, words):
        before = raysim.load(words[0])
        had = len(before.rounds)
        is_extended = any(word.startswith("rounds=") for word in words)
        assert is_extended or before.status != "finished", "There is nothing to resume."
        output = succeed(verb, *words, *settings({"rounds": had + ROUNDS} if is_extended else {}))
        assert_sound(raysim.load(words[0]), had + ROUNDS * is_extended)
        return output

    def _sweep(self, verb, words):
        seeds = min(int(_value_of("--seeds", words) or 1), 1 if words[0] in ONE_SEED else SEEDS)
        output = succeed(verb, *words, *settings(shorter(words[0])), "--seeds", seeds)
        sweep = raysim.load(_folder_in(output, words))
        variants = [*keys_of(words[0]).get("variants", ())]
        varied = [words[at + 1].count(",") + 1 for at, word in enumerate(words) if word == "--vary"]
        assert len(sweep.runs) == max(1, len(variants)) * math.prod(varied) * seeds
        assert [name for name in variants if name not in output] == []
        for run in sweep.runs:
            assert_sound(run)
        return output

    def _advise(self, verb, words):
        flags = ["--trials", 2, "--seeds", SEEDS]
        output = succeed(verb, *words, *settings(shorter(words[0])), *flags)
        advice = raysim.load(_folder_in(output, words))
        assert advice.finding.split()[0] == output.split()[0]
        assert load_job(advice.best).rounds == ROUNDS
        return output

    def _export(self, verb, words):
        output = succeed(verb, *words)
        log = pd.read_csv(Path(_folder_in(output, words), "log.csv"))
        assert len(log) == len(raysim.load(words[0]).updates)
        return output

    def _audit(self, verb, words):
        output = succeed(verb, *words)
        audit = raysim.load(_folder_in(output, words))
        assert " ".join(audit.info["finding"]) in " ".join(output.split())
        assert load_job(audit.fitted).clients == len(audit.clients)
        return output

    def _complete(self, verb, words):
        before = _results()
        output = succeed(verb, *words)
        (made,) = _results() - before
        tables = [pd.read_parquet(made.with_name(f"{each}.parquet")) for each in _sites(words[0])]
        columns = [
            {name for name in table if not name.endswith(("_filled", "_distance"))}
            for table in tables
        ]
        assert all(each == columns[0] for each in columns)
        assert all(table.filter(like="_filled").to_numpy().any() for table in tables)
        return output

    def _report(self, verb, words):
        output = succeed(verb, *words)
        if "--table" in words:
            assert len(output.splitlines()) > 2
            return output
        assert "<img" in Path(output.split()[-1]).read_text()
        return output

    def _check(self, verb, words):
        output = succeed(verb, *words)
        resolved = tomllib.loads(output.partition("# The resolved job")[2])
        assert resolved["rounds"] == keys_of(words[0])["rounds"]
        if "--set" in words:
            assert output != succeed(verb, words[0])
        return output

    def _examples(self, verb, words):
        output = succeed(verb, *words)
        if words:
            assert output == _bundled()[words[0]].read_text()
        else:
            assert {line.split()[0] for line in output.splitlines()} == _bundled().keys()
        return output

    def _help(self, verb, words):
        output = succeed(verb, *words)
        listed = re.findall(r"^  (\w+)  ", output.partition("Commands:")[2], re.MULTILINE)
        table = (ROOT / "docs/commands.md").read_text()
        assert set(listed) == set(re.findall(r"^\| `raysim (\w+)", table, re.MULTILINE))
        return output


def succeed(*words):
    result = command(*words)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_sound(run, rounds=None):
    """It ran to its end, somebody was heard, and nobody's code failed."""
    assert (run.status, run.info.get("ended_early")) == ("finished", None)
    assert len(run.rounds) == (rounds or run.job["rounds"])
    if isinstance(run, raysim.JointRun):
        assert run.rounds["trained"].any()
        assert np.isfinite(run.rounds["test_loss"].iloc[-1]) == run.info["trained"]
        return
    assert run.rounds["accepted"].sum() > 0
    assert run.updates["error"].dropna().tolist() == []
    if run.info["trainer"]:
        assert run.rounds["update_norm"].max() > 0
        assert run.clients["test_rows"].sum() == 0 or np.isfinite(run.summary["test_loss"])
        asked = set(run.job["audit"]["twins"])
        assert len(run.costs) if "causes" in asked else set(run.twins) == asked


def keys_of(job):
    if isinstance(job, dict):
        return job
    return tomllib.loads(_bundled().get(job, Path(job)).read_text())


def shorter(job):
    rounds = {"rounds": min(ROUNDS, keys_of(job)["rounds"])}
    return rounds | SHORTER.get(str(job), {})


def _short(function):
    def shortened(job, out=None, overrides=None, **others):
        if "seeds" in others:
            others["seeds"] = min(others["seeds"], SEEDS)
        if function.__name__ == "advise":
            others |= {"trials": 2, "seeds": SEEDS}
        return function(job, out, (overrides or {}) | shorter(job), **others)

    return shortened


def _bundled():
    return {path.stem: path for path in ROOT.glob("jobs/**/*.toml")}


def _sites(job):
    return keys_of(job)["sites"]


def _results():
    kinds = ("run", "completion", "log", "joint")
    return {path for kind in kinds for path in Path().rglob(f"{kind}.json")}


def _value_of(flag, words):
    return words[words.index(flag) + 1] if flag in words else None


def _folder_in(output, words):
    folder = re.search(r"^Results .*are in ([^;\s]+)", output, re.MULTILINE)[1]
    assert _value_of("--out", words) in (None, folder)
    return folder
