"""Completions with no Ray, and the tables that several tests share."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from raysim.job.load import load_completion
from raysim.vertical.folder import save
from raysim.vertical.protocol import exchange
from raysim.vertical.site import Site


class SitesHere:
    """Sites in this process. `sent` has all that left one, as (site, message)."""

    def __init__(self):
        self.sites, self.sent, self.opened = {}, [], []

    def send(self, site, method, *arguments):
        result = getattr(self.sites.setdefault(site, Site()), method)(*arguments)
        if result is not None:
            self.sent.append((site, result))
        return pickle.loads(pickle.dumps(result))

    def open(self, sealed):
        self.opened += [each for each in sealed if each is not None]
        return list(sealed)


def job_of(tables, **keys):
    """A table is CSV text, a DataFrame to save as Parquet, or the keys of a site."""
    folder, sites = Path(tempfile.mkdtemp(dir=".")), {}
    for name, table in tables.items():
        if isinstance(table, str):
            (path := folder / f"{name}.csv").write_text(table.replace(" / ", "\n") + "\n")
        elif isinstance(table, pd.DataFrame):
            table.to_parquet(path := folder / f"{name}.parquet", index=False)
        sites[name] = table if isinstance(table, dict) else {"path": str(path)}
    return {"id_column": "id", "sites": sites} | keys


def complete(tables, overrides=None, sites=None, **keys):
    job, sites = load_completion(job_of(tables, **keys), overrides), sites or SitesHere()
    return save(Path(tempfile.mkdtemp(dir=".")), job, sites, exchange(job, sites))


def by_id(completion, site):
    return completion.table(site).set_index("id")


def related(people=300, seed=0):
    """`y` and `label` follow the shared `x`; `z` follows it too, and `noise` follows nothing."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=people)
    return pd.DataFrame(
        {
            "id": [f"person-{at}" for at in range(people)],
            "x": x,
            "y": 3 * x + rng.normal(0, 0.1, people),
            "z": -x + rng.normal(0, 0.1, people),
            "label": np.where(x > 0, "ill", "well"),
            "noise": rng.normal(size=people),
        }
    )


def split(frame, first, second):
    """The first two thirds of the rows at site a, and the last two thirds at b."""
    third = len(frame) // 3
    return {"a": frame[: 2 * third][["id", *first]], "b": frame[third:][["id", *second]]}
