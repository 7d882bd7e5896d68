"""A site. It alone reads its table, and each method returns a message or nothing."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raysim.job.schema.completion import CompletionJob
from raysim.util.arrays import Ints
from raysim.vertical import matching
from raysim.vertical.completed import Completed
from raysim.vertical.messages import (
    Answer,
    Blinded,
    Block,
    Check,
    Description,
    Hashes,
    Markers,
    Question,
    Reblinded,
    Tally,
)
from raysim.vertical.neighbours.check import check
from raysim.vertical.neighbours.donors import Donors
from raysim.vertical.neighbours.space import unfamiliar
from raysim.vertical.plan import Pair, Plan
from raysim.vertical.table import SiteTable, read_site


class Site:
    def read(self, job: CompletionJob, name: str) -> Description:
        self._hold(job, read_site(job, name))
        pa.default_memory_pool().release_unused()
        return self._own.description

    def _hold(self, job: CompletionJob, own: SiteTable) -> None:
        self._job, self._own = job, own
        self._shuffled, self._completed = own.shuffled(), Completed(own)
        self._offered = self._shuffled  # the rows that can be someone's neighbour
        self._asked: Ints = np.empty(0, np.int64)  # the rows behind its last message
        self._matched: dict[str, int] = {}

    # As the site that asks. It has one request open at a time.

    def blind(self) -> Blinded:
        self._intersection = matching.Intersection(self._own.identifiers)
        return self._intersection.request

    def hash(self, reply: Reblinded | None) -> Hashes:
        """Hash every identifier, or after a private intersection only those the donor knows."""
        rows = self._shuffled if reply is None else self._intersection.rows(reply)
        hashes, self._asked = matching.hashed(self._own.identifiers, rows)
        return hashes

    def take_block(self, pair: Pair, block: Block) -> None:
        self._completed.add_known(self._asked[block.places], block.values)
        self._matched[pair.donor] = len(block.places)

    def count(self, pair: Pair) -> Tally:
        """For a donor that gives true values alone."""
        return Tally(self._matched[pair.donor], 0, 0, math.nan, [])

    def ask(self, pair: Pair) -> Question:
        # Not seeded: the donor must not be able to undo it, and no result depends on it.
        self._asked = np.random.default_rng().permutation(self._completed.lacking(pair))
        return Question(self._own.values.select(pair.shared).take(self._asked))

    def take_answer(self, pair: Pair, answer: Answer) -> Tally:
        self._completed.add_estimates(pair, self._asked, answer)
        placed = answer.distances[~np.isnan(answer.distances)]
        median = float(np.median(placed)) if len(placed) else math.nan
        filled = len(self._asked)
        return Tally(
            self._matched[pair.donor], filled, filled - len(placed), median, answer.unfamiliar
        )

    def write(self, plan: Plan, file: Path) -> Markers:
        table, markers = self._completed.table(plan)
        with file.open("wb") as opened:
            pq.write_table(table, opened)
        return markers

    # As a donor.

    def reblind(self, blinded: Blinded) -> Reblinded:
        return matching.reblinded(self._own.identifiers, blinded)

    def look_up(self, pair: Pair, hashes: Hashes) -> Block:
        places, rows = matching.recognised(self._own.identifiers, hashes)
        return Block(places, self._own.values.select(pair.block).take(rows))

    def answer(self, pair: Pair, question: Question) -> Answer:
        shared, block = self._offer(pair)
        answer = Donors(shared, block, self._job.neighbours, self._job.scale).estimate(
            question.shared
        )
        return replace(answer, unfamiliar=unfamiliar(question.shared, shared))

    def check(self, pair: Pair, question: Question) -> Check:
        return check(*self._offer(pair), question.shared, self._job.neighbours, self._job.scale)

    def _offer(self, pair: Pair) -> tuple[pa.Table, pa.Table]:
        values = self._own.values.take(self._offered)
        return values.select(pair.shared), values.select(pair.estimated)
