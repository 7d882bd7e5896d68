"""What joint training is compared with: the label site alone, completion, and the pooled table.

These are an experimenter's yardsticks, so this process reads every site's table. Each trains the
same layers from the same seed for as many rounds, with nobody absent, and is tested on the same
people.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from raysim.job.schema.completion import CompletionJob
from raysim.job.schema.joint import JointJob
from raysim.joint.batches import Batches
from raysim.joint.protocol import match
from raysim.joint.sites.columns import inputs_of, targets_of
from raysim.joint.sites.matched import MatchedSite
from raysim.joint.sites.messages import Score
from raysim.joint.sites.networks import Top, bottom_model
from raysim.tabular.grid import folded
from raysim.util.arrays import Ints
from raysim.vertical.in_process import InProcessSites
from raysim.vertical.messages import Description
from raysim.vertical.protocol import exchange
from raysim.vertical.site import Site


@dataclass(frozen=True)
class Trained:
    people: int  # that it was trained on
    score: Score


class Baselines:
    def __init__(self, job: JointJob, rounds: int) -> None:
        self._job, self._rounds = job, rounds
        self._sites = {name: MatchedSite() for name in job.sites}
        # Both ways of matching find the same people, and hashes are quicker.
        self._hashing = job.model_copy(update={"matching": "hashes"})
        match(self._hashing, InProcessSites(self._sites))
        self._label = self._sites[job.label]
        labelled = self._label.labelled_rows()
        self._all_but_test = labelled[~np.isin(labelled, self._label.test_rows)]

    def alone(self) -> Trained:
        """The label site's own columns, for all its people, matched or not."""
        return self._train({self._job.label: self._label.input_columns}, self._all_but_test)

    def completion(self) -> Trained:
        """The label site's table as `raysim complete` fills it, for all its people."""
        return self._train(self.completed_columns(), self._all_but_test)

    def pooled(self) -> Trained:
        """Every site's columns in one table, for the matched people."""
        label, columns = self._label, {}
        rows = np.concatenate([label.train_rows, label.test_rows])
        for name, site in self._sites.items():
            own = np.zeros(len(label.table.identifiers), np.int64)
            own[rows] = np.concatenate([site.train_rows, site.test_rows])
            columns[name] = site.input_columns.take(own)
        return self._train(columns, label.train_rows)

    def completed_columns(self) -> dict[str, pa.Table]:
        """Each site's columns, for the label site's people. Raises `InputError` if it cannot."""
        target = folded(self._job.target)
        unlisted = {
            key: [name for name in getattr(self._job, key) if folded(name) != target]
            for key in ("categories", "not_compared")
        }
        sites = {name: _SiteWithoutTarget(site) for name, site in self._sites.items()}
        exchange(self._hashing.model_copy(update=unlisted), InProcessSites(sites))
        completed = sites[self._job.label].completed_values()
        return {
            name: completed.select(site.input_columns.column_names)
            for name, site in self._sites.items()
        }

    def _train(self, columns: dict[str, pa.Table], train: Ints) -> Trained:
        """The joined model as one graph. Each table has a row for each of the label site's."""
        job, test = self._job, self._label.test_rows
        inputs = {name: inputs_of(values, train, test) for name, values in columns.items()}
        bottoms = {name: bottom_model(job, name, len(own.names)) for name, own in inputs.items()}
        top = Top(job, len(columns), targets_of(job, self._label.target_column, train, test))
        batches = Batches(job, len(train))
        for number in range(1, self._rounds + 1):
            batch = batches.of(number)
            outputs = [
                bottoms[name](torch.from_numpy(x.train[batch])) for name, x in inputs.items()
            ]
            top.backward(outputs, batch)
            for network in (top.network, *bottoms.values()):
                network.step()
        outputs = [bottoms[name](torch.from_numpy(x.test)) for name, x in inputs.items()]
        return Trained(len(train), top.test(outputs).score)


class _SiteWithoutTarget(Site):
    """A site of a completion that never sees the target, and offers no test person as a donor."""

    def __init__(self, site: MatchedSite) -> None:
        self._site = site

    def read(self, job: CompletionJob, name: str) -> Description:
        table, values = self._site.table, self._site.input_columns
        described = table.description
        kinds = {
            column: kind
            for column, kind in described.kinds.items()
            if folded(column) in values.column_names
        }
        own = replace(table, values=values, description=replace(described, kinds=kinds))
        self._hold(job, own)
        self._offered = self._offered[~np.isin(self._offered, self._site.test_rows)]
        return own.description

    def completed_values(self) -> pa.Table:
        return self._completed.values()
