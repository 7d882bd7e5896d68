"""Run a job in this process, with no Ray and no report."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
import torch

import raysim
from raysim.engine.backends.in_process import InProcess
from raysim.experiment.prepare import prepare
from raysim.experiment.run import execute
from raysim.job.load import load_job
from raysim.job.schema.cluster import Resources
from raysim.job.user_code.objects import Objects


def write_job(job: Mapping[str, Any], files: Mapping[str, str], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {**files, "job.toml": tomli_w.dumps(job)}.items():
        (folder / name).write_text(text)
    return folder / "job.toml"


def run_job(
    job: Mapping[str, Any], files: Mapping[str, str], scratch: Path, watch: bool = False
) -> "raysim.Run":
    """With `watch`, the column `test_position` of `run.rounds` is the quadratic model's weight."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    given, overrides = Objects(), {}
    if watch:
        given = Objects(metrics={"position": _position})
        # 3 and 7 share no factor with the turns of a trace or of dedicated rounds.
        every = {100: 3, 300: 7}.get(job["rounds"], 1)
        overrides = {"evaluate.every": every, "evaluate.sample": 1}
    backend = InProcess(Resources(actors=0), threads=1)
    checked = load_job(write_job(job, files, folder), overrides, given)
    prepared = prepare(checked, given.data, backend.survey)
    execute(backend, prepared, folder / "run", "benchmark", progress=False, report=False)
    return raysim.load(folder / "run")


def _position(output: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return output.mean()
