"""Three small sites, ways to run them with no Ray, and a plain model to compare with."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import nn

import raysim
from raysim.job.load import load_joint
from raysim.joint.batches import Batches
from raysim.joint.protocol import match
from raysim.joint.sites.matched import MatchedSite
from raysim.vertical.in_process import InProcessSites
from tests.vertical.sites import job_of

TABLES = ("rounds", "attendance", "sites", "comparison", "predictions")
# Each cause of absence, at the label site too.
UNRELIABLE = {
    "round.deadline": 1.5,
    "sites.lab.gates.online": {"share": 0.7, "spell": 4},
    "sites.lab.availability": 0.8,
    "sites.clinic.dropout": 0.15,
    "sites.scan.noise": 0.7,
}


def people(count=60):
    luck = np.random.default_rng(0)
    frame = pd.DataFrame(luck.normal(5, 3, (count, 4)), columns=["age", "a", "b", "c"])
    frame.insert(0, "id", [f"person-{at}" for at in range(count)])
    frame["group"] = luck.choice(["north", "south", "west"], count)
    frame["amount"] = 100 + 10 * frame.a - 5 * frame.c + frame.age
    frame["grade"] = pd.qcut(frame.amount, 3, ["mild", "moderate", "severe"]).astype(str)
    frame.loc[::7, "b"] = np.nan
    return frame


def tables_of(frame, target="grade"):
    """People 10 to 49 are at all three. The label site is not the first, and the orders differ."""
    return {
        "lab": frame[:50][["id", "age", "a", "b"]][::-1],
        "clinic": frame[["id", "age", target]],
        "scan": frame[10:][["id", "group", "age", "c"]].sample(frac=1, random_state=0),
    }


def job(target="grade", tables=None, **keys):
    small = {"rounds": 12, "compare": [], "training": {"batch_size": 12, "lr": 0.05}}
    small |= {"model": {"bottom": [5], "outputs": 3, "top": [6]}}
    return job_of(tables or tables_of(people(), target), target=target, **small | keys)


def train(keys, overrides=None, actors=0):
    out = tempfile.mkdtemp(dir=".")
    return raysim.train_jointly(keys, out, overrides, actors=actors, progress=False)


def plan(keys, overrides=None):
    return raysim.plan(keys, tempfile.mkdtemp(dir="."), overrides, progress=False)


def outcomes(run, site):
    return run.attendance.query("site == @site")["outcome"].tolist()


def weights(run):
    return {file.stem: load_file(file) for file in (run.path / "models").iterdir()}


def assert_identical(run, expected):
    for table in TABLES:
        one, other = getattr(run, table), getattr(expected, table)
        pd.testing.assert_frame_equal(one, other, check_exact=True, obj=table)
    for site in expected.job["sites"]:
        files = [Path(each.path, "models", f"{site}.safetensors") for each in (run, expected)]
        assert files[0].read_bytes() == files[1].read_bytes()


class PooledModel:
    """The joined model on one DataFrame, in double precision and with one optimiser.

    From raysim it takes only what is drawn: the first weights, the test people and the batches.
    """

    def __init__(self, keys, overrides=None):
        self.job = checked = load_joint(keys, overrides)
        sites = {name: MatchedSite() for name in checked.sites}
        match(checked, InProcessSites(sites))
        ids = np.array(sites["clinic"].table.identifiers)
        self.train_ids, self.test_ids = (
            ids[sites["clinic"].train_rows],
            ids[sites["clinic"].test_rows],
        )
        untrained = {"rounds": 1, "sites.clinic.dropout": 1, "compare": []}
        start = weights(train(keys, (overrides or {}) | untrained))
        self.parts = {name: _layers(start[name], "bottom.") for name in checked.sites}
        self.parts["top"] = _layers(start["clinic"], "top.")

        tables = {
            name: pd.read_parquet(each.path).set_index("id") for name, each in checked.sites.items()
        }
        self.y = tables["clinic"].pop(checked.target)
        self.x = {name: self._encoded(table) for name, table in tables.items()}
        self.is_amount = self.y.dtype == float
        if self.is_amount:
            self.mean, self.deviation = (
                self.y[self.train_ids].mean(),
                self.y[self.train_ids].std(ddof=0),
            )
        else:
            self.y = self.y.rank(method="dense").astype(int) - 1

    def _encoded(self, table):
        columns = []
        for _, column in table.items():
            if column.dtype == float:
                known = column[self.train_ids]
                columns.append(((column - known.mean()) / known.std(ddof=0)).fillna(0))
            else:
                columns.append(pd.get_dummies(column, dtype=float))
        return pd.concat(columns, axis=1)

    def output(self, site, ids):
        return self.parts[site](torch.tensor(self.x[site].loc[ids].to_numpy()))

    def losses(self, outputs, ids):
        """For each person. An amount's is in standard deviations."""
        raw, y = self.parts["top"](torch.cat(outputs, 1)), torch.tensor(self.y[ids].to_numpy())
        if self.is_amount:
            return (raw[:, 0] - (y - self.mean) / self.deviation) ** 2
        return -raw.log_softmax(1)[range(len(y)), y]

    def fit(self, heard=None):
        """`heard` has the sites of each round; by default all."""
        job, keys = self.job, self.job.training
        everything = nn.ModuleDict(self.parts).parameters()
        if keys.optimizer == "adam":
            optimizer = torch.optim.Adam(everything, keys.lr, weight_decay=keys.weight_decay)
        else:
            optimizer = torch.optim.SGD(everything, keys.lr, keys.momentum, 0, keys.weight_decay)
        batches, last = Batches(job, len(self.train_ids)), {}
        zeros = torch.zeros(job.model.outputs, dtype=torch.float64)
        for number, there in enumerate(heard or [{*job.sites}] * job.rounds, 1):
            needed = {*job.sites} if job.round.absent in ("skip", "wait") else {"clinic"}
            if not needed <= there:
                continue
            ids, outputs = self.train_ids[batches.of(number)], []
            for site in job.sites:
                if site not in there:
                    outputs.append(torch.stack([last.get((site, each), zeros) for each in ids]))
                    continue
                outputs.append(self.output(site, ids))
                if job.round.absent == "stale":
                    last |= {(site, each): outputs[-1][at].detach() for at, each in enumerate(ids)}
            optimizer.zero_grad()
            self.losses(outputs, ids).mean().backward()
            optimizer.step()
        return self

    def train_loss(self):
        outputs = [self.output(site, self.train_ids) for site in self.job.sites]
        return self.losses(outputs, self.train_ids).mean().item()

    @torch.no_grad()
    def test_losses(self, without=None):
        outputs = [self.output(site, self.test_ids) * (site != without) for site in self.job.sites]
        return self.losses(outputs, self.test_ids).numpy() * (
            self.deviation**2 if self.is_amount else 1
        )

    def assert_is_the_model_of(self, run):
        found = weights(run)
        for name, part in self.parts.items():
            site, prefix = ("clinic", "top.") if name == "top" else (name, "bottom.")
            for key, value in part.state_dict().items():
                np.testing.assert_allclose(found[site][prefix + key], value, atol=2e-5)
        assert run.predictions["person"].tolist() == self.test_ids.tolist()
        np.testing.assert_allclose(
            run.predictions["loss"], self.test_losses(), rtol=1e-3, atol=1e-4
        )


def _layers(saved, prefix):
    own = {key.removeprefix(prefix): saved[key] for key in saved if key.startswith(prefix)}
    layers = []
    for at in range(0, len(own), 2):
        layers += [nn.Linear(*own[f"{at}.weight"].shape[::-1]), nn.ReLU()]
    module = nn.Sequential(*layers[:-1])
    module.load_state_dict(own)
    return module.double()


def heard_in(run):
    heard = run.attendance.query("outcome == 'complete'")
    return [{*heard["site"][heard["round"] == number]} for number in run.rounds["round"]]
