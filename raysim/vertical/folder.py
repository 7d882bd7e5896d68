"""The folder of a completion. It gets every file or none, and nothing in it is replaced."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raysim.job.schema.completion import CompletionJob
from raysim.results.folder import COMPLETION, JOB, all_or_nothing, check_free
from raysim.vertical.cautions import warnings_of
from raysim.vertical.completion import FORMAT_VERSION, Completion, file_of
from raysim.vertical.messages import Markers
from raysim.vertical.protocol import Findings, Sites


def check_room(folder: Path, job: CompletionJob) -> None:
    check_free(folder, map(file_of, job.sites))


def save(folder: Path, job: CompletionJob, sites: Sites, findings: Findings) -> Completion:
    with all_or_nothing(folder, [*map(file_of, job.sites), JOB, COMPLETION]) as draft:
        markers = sites.open(
            [sites.send(each, "write", findings.plan, draft / file_of(each)) for each in job.sites]
        )
        (draft / JOB).write_text(job.as_toml(), encoding="utf-8")
        info = json.dumps(_info(job, findings, markers), indent=2, allow_nan=False)
        (draft / COMPLETION).write_text(f"{info}\n")
    return Completion(folder)


def _info(job: CompletionJob, findings: Findings, markers: list[Markers]) -> dict[str, Any]:
    names, kinds = findings.plan.names, findings.plan.kinds
    return {
        "format_version": FORMAT_VERSION,
        "matching": job.matching,
        "sites": {
            site: {"people": findings.descriptions[site].people} | asdict(own)
            for site, own in zip(job.sites, markers, strict=True)
        },
        "pairs": [
            {"site": pair.site, "donor": pair.donor, "shared": [names[key] for key in pair.shared]}
            | asdict(tally)
            | {"distance": None if math.isnan(tally.distance) else tally.distance}
            for pair, tally, _ in findings.pairs
        ],
        "errors": [
            {"site": pair.site, "donor": pair.donor}
            | asdict(score)
            | {"column": names[score.column]}
            | {"measure": "rmse" if kinds[score.column] == "number" else "share wrong"}
            for pair, _, check in findings.pairs
            for score in check.scores
        ],
        "warnings": list(warnings_of(job, findings)),
    }
