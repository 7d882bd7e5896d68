"""Every example of the README, the docs and the bundled jobs is run, or accounted for here."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import raysim
from raysim.report.terminal.summary import print_summary
from tests.docs.desk import furnish
from tests.docs.pages import EXAMPLES, Example, examples_in, examples_of_job
from tests.docs.reader import Reader
from tests.support import ROOT, command, in_process, needs_fashion, simulate

# Examples that another test runs in its own way.
ELSEWHERE = [
    # tests/test_install.py
    r"pip install ",
    r"source \.venv/bin/activate$",
    # tests/test_notebooks.py
    r"jupyter notebook$",
    # tests/cluster/test_nodes.py
    r"ray start\b",
    r"raysim run \S+ --address ",
    r"ray job submit\b",
    r"\[pin\]",
    # tests/cluster/test_s3.py
    r"raysim (run|resume) .*s3://",
    # tests/logs/test_flower.py
    r"from flower_recorder import ",
    # tests/cluster/test_faults.py
    r"python -m tests\.cluster\.faults$",
    # The slow tests at the end of this file
    r"ray get-auth-token ",
    r"python benchmarks/|make benchmark$",
    r" segment  clients ",
    r"Change \d keys?:",
    r"Segment rural holds ",
]
# The tests' own commands, which .ci/run runs.
IN_CI = [r"make (lint|docs|test|test-slow)$", r"\.venv/bin/pytest -m slow ", r"bash \.ci/run$"]
# What no test can run. Its page must say that it has not been run.
NOT_RUN = [
    r"ssh |scp ",  # needs an SSH server
    r"ray (up|dashboard|rsync-down)\b",  # needs machines to take over
    r"kubectl |export \w+=\$\(kubectl ",  # needs Kubernetes
]
# The flags that shorten each script, and what it must then print. The peers of compare.py need
# environments of their own, from the network, so they are left out.
BENCHMARKS = {
    "advice.py": (
        "deadline --rounds 8 --seeds 2 --advise '--trials 4 --seeds 2'",
        r"\| deadline \| \d+ \| [^|]+ \| -?\d+\.\d \| -?\d.* ± .* \| [\w -]+: -?\d",
    ),
    "audit.py": ("--jobs 6 --processes 1", r"\| False alarms, .* \| 0 of 2 \|"),
    "ca_fed.py": ("--seeds 2 --rounds 3", r"\| adafed( \| -?[\d.]+ ± [\d.]+){4} \|"),
    "compare.py": (
        "linear --only raysim,pooled --repeats 1 --rounds 4 --raysim-rounds 4 --json raw.json",
        r"\| Workload \| raysim \| pooled \|\n.*\n\| linear \| \d",
    ),
    "joint.py": ("--seeds 2 --rounds 3", r"\| joint, wait \| 245 \| 0\.\d+ ± "),
    "logs.py": ("--deployments 1", r"without +(too short|no gap) +1"),
    "long_runs.py": ("--rounds 20 --runs 1", r"run 1: \d+ MiB, .* 0 child processes"),
    "real_jobs.py": ("linear --repeats 1", r"\| linear( \| \d[^|]*){5}\|"),
    "remedies.py": (
        "deadline --length 0.05 --seeds 2 --only carry --rule "
        + shlex.quote(f"{ROOT}/examples/median.py:Median"),
        r"\| `fedavg` \| \d+ ± .*\n\| `carry` \| .* ± .*\n\| `median.py:Median` \| .* ± ",
    ),
    "scale.py": ("fleet", r"1,000 clients: \d.*\n100,000 clients: \d"),
    "sweeps.py": ("plans --rounds 3", r"\| plans \| [\d.]+ \| [\d.]+ \|"),
    "vertical.py": ("coarse", r"coarse +[\d.]+ s +[\d,]+ MiB"),
}
READ_FASHION = {"compare.py", "real_jobs.py"}
DIAGRAMS = ["job -> data", "on each client:"]
# Those with many runs to sweep, which `make test` has no time for, or with a model to download.
ONLY_ON_RAY = {
    "jobs/remedies.toml",
    "jobs/lora.toml",
    "docs/transformers.md",
    "docs/advice.md",
    "jobs/joint/biopsies.toml",
} | {
    f"docs/{name}.md"
    for name in (
        "compression",
        "joint",
        "logs",
        "personalization",
        "privacy",
        "published",
        "remedies",
        "sweeps",
        "tutorial",
    )
}
ONLY_ON_RAY |= {"jobs/long-tail.toml", "jobs/q-ffl.toml"}


def matching(pattern):
    return [
        (page, example.text)
        for page, examples in EXAMPLES.items()
        for example in examples
        if re.match(pattern, example.text)
    ]


def to_follow(page):
    listed = "|".join([*ELSEWHERE, *IN_CI, *NOT_RUN, *DIAGRAMS])
    return [example for example in EXAMPLES[page] if not re.match(listed, example.text)]


def is_quick(page):
    """A completion is not, as its sites are always actors."""
    texts = [example.text for example in EXAMPLES[page] if example.language != "usage"]
    return page not in ONLY_ON_RAY and not re.search(r"raysim[ .]complete", "\n".join(texts))


def follow(page, reader):
    furnish(page)
    if page == "docs/faults.md":  # It begins with a run that was killed after a checkpoint.
        reader.sh("raysim run phones")
        info = Path("runs/phones/run.json")
        info.write_text(json.dumps(json.loads(info.read_text()) | {"status": "running"}))
    for example in to_follow(page):
        try:
            reader.follow(example)
        except Exception as error:
            error.add_note(f"In {page}:\n{example.text}")
            raise


PAGES = [page for page in EXAMPLES if to_follow(page)]


@pytest.mark.parametrize("page", [page for page in PAGES if is_quick(page)])
def test_a_page_can_be_followed(page):
    follow(page, Reader(in_process(2), on_ray=False))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_a_page_can_be_followed_on_ray(page, backend):
    follow(page, Reader(backend, on_ray=True))


def test_examples_are_found_in_every_form(tmp_path):
    page = (
        "`raysim run JOB`, `rounds`, `raysim plan\nx`\n```sh\na \\\n  b  # c\nd\n```\n```c\ne\n```"
    )
    assert list(examples_in(page)) == [
        Example("usage", "raysim run JOB"),
        *(Example("sh", text) for text in ("raysim plan x", "a b", "d")),
        Example("c", "e\n"),
    ]
    job = tmp_path / "j.toml"
    job.write_text("# Try `raysim check j`, or:\n#   raysim plan j  # soon\n[variants.a]")
    verbs = ("check", "plan", "run", "sweep")
    assert examples_of_job(job) == [Example("sh", f"raysim {verb} j") for verb in verbs]


@pytest.mark.parametrize(
    "example",
    [
        Example("sh", "docker build ."),
        Example("sh", "raysim run phones --set round.dedline=3"),
        Example("usage", "raysim walk JOB"),
        Example("python", "rounds = 3"),
        Example("toml", "[round]\nclient = 3"),
    ],
)
def test_an_example_that_is_wrong_or_unknown_fails(example):
    with pytest.raises(AssertionError):
        Reader(in_process(1), on_ray=False).follow(example)


def test_the_files_extras_and_options_that_commands_name_exist():
    from ray.scripts.scripts import start

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for _, text in matching("|".join([*ELSEWHERE, *IN_CI, *NOT_RUN])):
        for path in re.findall(r"\b(?:tests|clusters|benchmarks)/\S+|constraints\.txt", text):
            assert (ROOT / path).exists(), text
    for _, text in matching(r"pip install .*\["):
        extras = re.search(r"\[(.*)\]", text)[1].split(",")
        assert set(extras) <= project["optional-dependencies"].keys(), text
    for _, text in matching("ray start "):  # Only parsed.
        options = start.make_context("start", shlex.split(text)[2:]).params
        assert options["head"] != bool(options["address"]), text
    assert {script for script, *_ in benchmarks()} <= BENCHMARKS.keys()


def benchmarks():
    """Each script that a page names, with the most arguments that it is given there."""
    recipe = re.search(r"^benchmark:.*\n\t(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    lines = [recipe, *(text for _, text in matching("python benchmarks/"))]
    named = [shlex.split(line.partition("benchmarks/")[2]) for line in lines]
    return list({words[0]: words for words in sorted(named, key=len)}.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        pytest.param(words, id=words[0], marks=[needs_fashion] * (words[0] in READ_FASHION))
        for words in benchmarks()
    ],
)
def test_a_benchmark_runs(words):
    flags, expected = BENCHMARKS[words[0]]
    line = [sys.executable, ROOT / "benchmarks" / words[0], *words[1:], *shlex.split(flags)]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(expected, result.stdout), result.stdout


@pytest.mark.slow
def test_the_token_is_made_where_the_page_says(tmp_path):
    ((_, text),) = matching("ray get-auth-token ")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-c", text], env={"HOME": tmp_path, "PATH": path}, check=True)
    assert len((tmp_path / ".ray/auth_token").read_text()) >= 32


@pytest.mark.slow
def test_the_readme_shows_what_make_run_prints(capsys):
    """At full length. An accuracy may be a test row or two away, on another processor."""
    ((_, shown),) = matching(" segment  clients ")
    print_summary(simulate("phones", {"audit.twins": ["ideal"]}, Path("runs/phones"), 1))
    ending = re.search(r" segment  clients .*(?=Results are in)", capsys.readouterr().out, re.S)[0]

    def words(text):
        return [float(word) if re.fullmatch(r"0\.\d{3}", word) else word for word in text.split()]

    assert words(ending) == pytest.approx(words(shown), abs=0.02)


@pytest.mark.slow
def test_the_audit_of_the_phones_log_says_what_its_page_shows():
    ((_, shown),) = matching("Segment rural holds ")
    log = raysim.export_log(raysim.plan("phones", progress=False))
    audit = raysim.audit_log(log / "log.csv", log / "roster.csv", online=log / "online.csv")
    assert audit.finding.startswith(" ".join(shown.split()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("fit --deployments 1 --rounds 60", r"\| without \| 1\.6× that \| 0\.\d+ \|"),
        ("scale --rows 100000", r"jsonl \| \d"),
    ],
)
def test_the_other_benchmarks_of_logs_run(flags, expected):
    line = [sys.executable, ROOT / "benchmarks/logs.py", *flags.split()]
    assert re.search(expected, subprocess.check_output(line, text=True))


@pytest.mark.slow
def test_advise_recovers_the_rural_phones_loss_as_its_page_says(shared_ray):
    """At full length. On another processor, rounding may pick another of the best settings."""
    ((_, shown),) = matching(r"Change \d keys?:")
    said = command("advise", "phones", "--out", "advice", "--parallel", 2).stdout
    advice = raysim.load("advice")
    assert advice.figures["recovered"] >= 0.9
    assert advice.figures["gain"]["low"] > 0.05

    def form(text):
        figures = re.search(r"Segment rural.*To run it", " ".join(text.split()))[0]
        return re.sub(r"[\d.]+|gains|loses", "", figures)

    assert form(said) == form(shown)
