"""Input that once gave a traceback or a hang, and a machine that runs out of something."""

import errno
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import raysim
from raysim import InputError
from raysim.util import machine
from tests.support import ROOT, command, quadratic

DOTTED = ".".join(["a"] * 500)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["check", "deep.toml"], "deep.toml: has more than 50 levels"),
        (["run", "phones", "--cluster", "deep.toml"], "deep.toml: has more than 50 levels"),
        (["check", "phones", "--set", f"{DOTTED}=1"], "has more than 50 levels"),
        (["check", "phones", "--set", f"seed={'[' * 2000}{']' * 2000}"], "more than 50 levels"),
        (["check", "phones", "--set", f"seed={{{DOTTED}=1}}"], "more than 50 levels"),
        (["sweep", "phones", "--vary", f"seed={{{DOTTED}=1}}"], "more than 50 levels"),
        (["sweep", "phones", "--seeds", 10**21], "runs is past the limit, 10,000"),
        (["check", "private", "--set", "rounds=1000000000"], "at most 10,000,000 rounds"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_input_past_a_limit_is_refused(arguments, expected):
    Path("deep.toml").write_text(f"[{DOTTED}]")
    result = command(*arguments)
    assert result.exit_code == 2
    assert expected in result.stderr


def test_endless_python_values_are_refused():
    job = {"rounds": 1}
    job["data"] = job["local"] = job
    with pytest.raises(InputError, match="job: has more than 50 levels"):
        raysim.plan(job)
    with pytest.raises(InputError, match="has more values than a sweep's limit"):
        raysim.sweep("phones", vary={"seed": range(10**21)})


def test_a_sweep_on_a_full_disk_says_so_and_can_go_on(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sweep = ["sweep", "hospitals", "--plan", "--no-report", "--set", "rounds=2", "--out", "out"]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        result = command(*sweep)
    assert result.exit_code == 1
    assert "could not be written to out: No space left on device" in result.stderr
    assert command(*sweep).exit_code == 0


def python(code):
    script = f"import os, signal, sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_ctrl_c_while_the_libraries_load_is_one_word():
    result = python(
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sys.addaudithook(lambda event, what: event == 'import' and what[0] == 'numpy' "
        "and signal.raise_signal(signal.SIGINT))\n"
        "from raysim.__main__ import main; main()"
    )
    assert (result.returncode, result.stderr) == (130, "Interrupted.\n")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_ten_million_phones_are_refused_under_a_cap_of_4_gb():
    result = python(
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)\n"
        "os.environ['OPENBLAS_NUM_THREADS'] = '1'\n"
        "from raysim.cli import app\n"
        "app(['plan', 'million', '--set', 'segments.urban.clients=9700000'])"
    )
    assert result.returncode == 2
    assert "10,000,000 clients needs at least 9.5 GiB" in result.stderr


@pytest.mark.parametrize(
    ("line", "top", "name", "unlimited"),
    [
        ("0::/slurm/job_7/step_0/task_0", "", "memory.max", "max"),
        ("4:memory:/slurm/job_7/step_0/task_0", "memory", "memory.limit_in_bytes", 2**63),
    ],
)
def test_a_limit_on_a_cgroup_further_up_is_seen(tmp_path, line, top, name, unlimited):
    files = {
        "proc/self/cgroup": f"3:cpu:/other\n{line}\n",
        f"sys/fs/cgroup/{top}/slurm/job_7/step_0/task_0/{name}": unlimited,
        f"sys/fs/cgroup/{top}/slurm/job_7/{name}": 4000,
        f"sys/fs/cgroup/{top}/slurm/job_8/{name}": 10,
        f"sys/fs/cgroup/{top}/other/{name}": 20,
    }
    for file, content in files.items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(f"{content}\n".strip())
    assert min(machine.cgroup_limits(tmp_path)) == 4000


@pytest.mark.slow
def test_a_folder_is_free_after_a_kill_between_its_first_two_files():
    job = quadratic({"all": {"clients": 2}})
    result = python(
        "sys.addaudithook(lambda event, what: event == 'open' and 'run.json' in str(what[0]) "
        "and signal.raise_signal(signal.SIGKILL))\n"
        f"import raysim; raysim.plan({job}, 'out')"
    )
    assert result.returncode == -signal.SIGKILL
    assert [path.name for path in Path("out").glob("[!.]*")] == ["job.toml"]
    with pytest.raises(raysim.InputError, match="Repeat that command"):
        raysim.resume("out")
    assert raysim.plan(job, "out").status == "finished"


def test_a_users_own_job_file_is_never_replaced(plan):
    Path("run-0").mkdir()
    Path("run-0/job.toml").write_text("mine")
    with pytest.raises(InputError, match=r"already holds job\.toml"):
        plan(quadratic({"all": {"clients": 2}}))


def test_a_table_is_written_around_its_readers(plan, monkeypatch):
    """Each part is refused twice, as Windows does while it is open. Polars wants no other file."""
    replace, refusals, beside = Path.replace, [], set()

    def in_use(new, path):
        if path.parent.suffix == ".parquet":
            beside.update(each.suffix for each in path.parent.iterdir())
            if refusals.count(path) < 2:
                refusals.append(path)
                error = PermissionError(errno.EACCES, "Access is denied")
                error.winerror = 5
                raise error
        return replace(new, path)

    monkeypatch.setattr(Path, "replace", in_use)
    run = plan(quadratic({"all": {"clients": 2}}, rounds=3))
    assert (run.status, len(run.updates)) == ("finished", 6)
    assert refusals
    assert beside == {".parquet"}
