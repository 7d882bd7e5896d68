"""Write a job's shards, starting weights and settings to a file that needs no raysim to read.

python export.py JOB FILE
"""

import sys
from pathlib import Path

import numpy as np
from torch.nn.utils import parameters_to_vector

from raysim.data.load import load_data
from raysim.job.load import load_job
from raysim.models.builtin import build


def main(job_file: Path, file: Path) -> None:
    job = load_job(job_file)
    _, data_summary, shards = load_data(job)
    train, test = (shards.rows(part, np.arange(job.clients)).copied() for part in ("train", "test"))
    np.savez(
        file,
        x=train.x,
        y=train.y,
        starts=train.starts,
        counts=train.counts,
        test_x=test.x,
        test_y=test.y,
        weights=parameters_to_vector(build(job, data_summary).parameters()).detach().numpy(),
        model=job.model.kind,
        cohort=job.round.clients,
        batch_size=job.local.batch_size,
        lr=job.local.lr,
        optimizer=job.local.optimizer,
        momentum=job.local.momentum,
        weight_decay=job.local.weight_decay,
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
