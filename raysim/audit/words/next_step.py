"""The command with which a finding of a gap ends."""

import shlex
from pathlib import Path

from raysim.job.schema.values import GIVEN, listed
from raysim.results.folder import JOB
from raysim.results.run import RunTables


def next_step(run: RunTables, in_folder: bool = False) -> tuple[str, str]:
    """Its lead-in and the command. A page can be moved, so it asks for one `in_folder`."""
    file = Path(JOB) if in_folder else nearby(run.path / JOB)
    where = " in the run's folder" if in_folder else ""
    if objects := _objects_of(run):
        arguments = ", ".join([repr(str(file)), *(f"{name}=..." for name in objects)])
        lead = (
            f"To search for a fix, call this{where} with the Python objects that the run was given:"
        )
        return lead, f"raysim.advise({arguments})"
    return f"To search for a fix, type this{where}:", f"raysim advise {as_argument(file)}"


def nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path


def as_argument(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _objects_of(run: RunTables) -> list[str]:
    job = run.job
    model, data, keys = job["model"], job["data"], job["round"]
    is_frame = data["source"] == "table" and "path" not in data
    names = {
        "model": model.get("kind"),
        "data": GIVEN if is_frame else data["source"],
        "loss": model.get("loss"),
        "metrics": [*model.get("metrics", {}).values()],
        "rules": job["algorithm"]["name"],
        "selector": keys["selection"],
        "schedule": keys.get("schedule"),
    }
    return [argument for argument, name in names.items() if GIVEN in listed(name)]
