"""A site up to the start of training: it reads its table and finds the people whom all know."""

from functools import reduce

import numpy as np
import pyarrow as pa

from raysim.job.schema.joint import JointJob
from raysim.joint.sites.columns import inputs_of, targets_of, task_of
from raysim.joint.sites.messages import Enrolment, Order, Recognised, Size
from raysim.joint.sites.widths import bottom_widths, operations, top_widths
from raysim.tabular.grid import Column, flags, folded
from raysim.util.arrays import Ints
from raysim.util.draws import Draws
from raysim.util.errors import InputError
from raysim.vertical import matching
from raysim.vertical.messages import Blinded, Description, Hashes, Reblinded
from raysim.vertical.table import read_site

_FEWEST = 2  # people to train on, and to test on


class MatchedSite:
    """Each method returns a message or nothing. A plan needs no more of a site than this."""

    train_rows: Ints  # of its table, in the order that all sites use
    test_rows: Ints

    def read(self, job: JointJob, name: str) -> Description:
        self._job, self._name, self.table = job, name, read_site(job, name)
        # For each other site: the private intersection, and the row behind each digest.
        self._intersections: dict[str, matching.Intersection] = {}
        self._asked: dict[str, Ints] = {}
        return self.table.description

    def prepare(self, job: JointJob) -> Size:
        """Turn the matched rows into numbers. By now the job names its label site."""
        self._job = job
        self.inputs = inputs_of(self.input_columns, self.train_rows, self.test_rows)
        work = operations(bottom_widths(job, len(self.inputs.names)))
        if self._name == job.label:
            self.targets = targets_of(job, self.target_column, self.train_rows, self.test_rows)
            work += operations(top_widths(job, len(job.sites), self.targets.width))
        return Size(len(self.inputs.names), work)

    @property
    def input_columns(self) -> pa.Table:
        """The target is never an input, at any site that has it."""
        values, target = self.table.values, folded(self._job.target)
        return values.select([name for name in values.column_names if name != target])

    # As the label site.

    @property
    def target_column(self) -> Column:
        return self.table.values[folded(self._job.target)]

    def labelled_rows(self) -> Ints:
        """In an order that owes nothing to how the file was sorted."""
        rows = self.table.shuffled()
        return rows[flags(self.target_column.is_valid())[rows]]

    def blind(self, other: str) -> Blinded:
        self._intersections[other] = matching.Intersection(self.table.identifiers)
        return self._intersections[other].request

    def hash(self, other: str, reply: Reblinded | None) -> Hashes:
        rows = self.table.shuffled() if reply is None else self._intersections[other].rows(reply)
        hashes, self._asked[other] = matching.hashed(self.table.identifiers, rows)
        return hashes

    def enrol(self, others: list[str], *replies: Recognised) -> Enrolment:
        """Split the people who are at every site, and have a target, into training and test."""
        job = self._job
        known = {
            other: self._asked[other][reply.places]
            for other, reply in zip(others, replies, strict=True)
        }
        counts = {other: len(rows) for other, rows in known.items()}
        everywhere, rows = reduce(np.intersect1d, known.values()), self.labelled_rows()
        rows = (
            Draws(job.seed, "test people").generator().permutation(rows[np.isin(rows, everywhere)])
        )
        if len(rows) < 2 * _FEWEST:
            each = ", ".join(f"{other} knows {count:,}" for other, count in counts.items())
            raise InputError(
                f"sites: training needs {2 * _FEWEST} people who are at every site and have a "
                f"{job.target}, and there are {len(rows)}. Of the {len(self.table.identifiers):,} "
                f"people at {self._name}, {each}. Is {job.id_column} written alike everywhere?"
            )
        tested = min(max(round(job.test_fraction * len(rows)), _FEWEST), len(rows) - _FEWEST)
        self.test_rows, self.train_rows = rows[:tested], rows[tested:]
        task = task_of(job, self.target_column)
        return Enrolment(counts, len(everywhere) - len(rows), len(rows) - tested, tested, task)

    def order(self, other: str) -> Order:
        asked = self._asked[other]
        places = np.full(len(self.table.identifiers), -1)
        places[asked] = np.arange(len(asked))
        return Order(places[self.train_rows], places[self.test_rows])

    # As any other site.

    def reblind(self, blinded: Blinded) -> Reblinded:
        return matching.reblinded(self.table.identifiers, blinded)

    def recognise(self, hashes: Hashes) -> Recognised:
        self._places, self._rows = matching.recognised(self.table.identifiers, hashes)
        return Recognised(self._places)

    def take_order(self, order: Order) -> None:
        self.train_rows = self._rows[self._places.searchsorted(order.train)]
        self.test_rows = self._rows[self._places.searchsorted(order.test)]
