import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import ray

from raysim.cluster.forking.handle import can_fork
from raysim.job.load import bundled_jobs, load_job
from raysim.report.terminal.summary import print_summary
from tests.support import VIRTUAL, command, quadratic


def heavy_imports(code):
    report = "print(sorted({'torch', 'ray', 'sklearn'} & set(sys.modules)))"
    script = f"import atexit, sys; atexit.register(lambda: {report}); {code}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    return result.returncode, result.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--help"], 0),
        (["examples"], 0),
        (["run", "phones", "--set", "round.dedline=1"], 2),
        (["run", "phones", "--set", "data.source=npz", "--set", "data.path=gone.npz"], 2),
        (["run", "phones", "--actors", "-1"], 2),
    ],
)
def test_help_and_refusals_import_nothing_heavy(arguments, status):
    assert heavy_imports(f"from raysim.cli import app; app({arguments})") == (status, "[]")


def test_loading_a_run_imports_nothing_heavy(simulate):
    path = simulate("hospitals", VIRTUAL).path
    assert heavy_imports(f"import raysim; raysim.load({str(path)!r}).updates") == (0, "[]")


def test_bad_input_is_one_line_and_writes_nothing():
    result = command("run", "phones", "--set", "clock=wal")
    assert result.exit_code == 2
    assert result.stderr == (
        'Error: phones, as overridden: clock: "wal" is not a choice. Did you mean wall?\n'
    )
    assert not list(Path().iterdir())


def test_a_per_client_fleet_that_cannot_fit_is_refused_before_anything_starts():
    result = command(
        "run", "hospitals", "--actors", "per-client", "--set", "segments.H1.clients=1997"
    )
    assert result.exit_code == 2
    each = 0.125 if can_fork() and not ray.is_initialized() else 0.25  # Only its own Ray forks.
    assert f"2,000 actors need about {2000 * each + 1} GiB" in result.stderr
    assert not list(Path().iterdir())


def test_check_prints_the_fleet_and_a_job_that_loads():
    result = command("check", "hospitals")
    fleet, job = result.stdout.split("# The resolved job")
    assert ["H3", "1", "300", "15.0%", "100.0%", "20", "s", "0%"] in map(
        str.split, fleet.split("\n")
    )
    assert load_job(tomllib.loads(job)) == load_job("hospitals")


def test_examples_lists_the_jobs_and_prints_each_as_it_is():
    listed = [line.split()[0] for line in command("examples").stdout.splitlines()]
    assert {"phones", "hospitals"} <= set(listed)
    assert command("examples", "phones").stdout == bundled_jobs()["phones"].read_text()
    assert "Did you mean phones?" in command("examples", "fones").stderr


def test_the_summary_gives_shares_and_keeps_names_as_text(simulate, capsys):
    fleet = {
        "[bold]a:smile:": {"clients": 1, "rows": 3},
        "\x1b[2J": {"clients": 1, "dropout": 1, "rows": 1},
    }
    print_summary(simulate(quadratic(fleet)))
    printed = capsys.readouterr().out
    rows = [line.split()[:4] for line in printed.splitlines()]
    assert ["[bold]a:smile:", "1", "75.0%", "100.0%"] in rows
    assert ["\\x1b[2J", "1", "25.0%", "0.0%"] in rows
    assert "\x1b" not in printed
    assert "Results are in run-0" in printed
