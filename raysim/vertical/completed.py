"""A site's table as it gains the other sites' columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.tabular.grid import Column, folded
from raysim.tabular.typed import with_roles
from raysim.util.arrays import Bools, Floats, Ints
from raysim.vertical.messages import Answer, Markers
from raysim.vertical.plan import Pair, Plan
from raysim.vertical.table import SiteTable, whole_if_possible


class Completed:
    def __init__(self, own: SiteTable) -> None:
        self._own, self._people = own, len(own.identifiers)
        self._values: dict[str, Column] = {}
        self._unknown: dict[str, Bools] = {}  # whom no site with this column knows
        self._distances: dict[str, Floats] = {}
        self._compared: set[str] = set()

    def add_known(self, rows: Ints, values: pa.Table) -> None:
        """Add a donor's true values. An earlier site's value is kept, and other gaps stay gaps."""
        for name in values.column_names:
            self._add(name, rows, values[name])
            self._unknown.setdefault(name, np.ones(self._people, bool))[rows] = False

    def lacking(self, pair: Pair) -> Ints:
        return np.flatnonzero(np.any([self._unknown[name] for name in pair.estimated], axis=0))

    def add_estimates(self, pair: Pair, rows: Ints, answer: Answer) -> None:
        for name in answer.values.column_names:
            wanted = self._unknown[name][rows]
            self._add(name, rows[wanted], answer.values[name].filter(wanted))
        self._distances[pair.donor] = np.full(self._people, np.nan)
        self._distances[pair.donor][rows] = answer.distances
        self._compared.update(pair.shared if len(rows) else [])

    def values(self) -> pa.Table:
        """Its own columns and those that it gained, by folded name, with no markers."""
        own = self._own.values
        return pa.table({name: own[name] for name in own.column_names} | self._values)

    def table(self, plan: Plan) -> tuple[pa.Table, Markers]:
        own = self._own
        columns = {own.id_column: pa.array(own.identifiers, pa.string())}
        for name in own.description.kinds:
            columns[name] = _written(own.values[folded(name)], plan.kinds[folded(name)], True)
        gained = {key: name for key, name in plan.names.items() if key in self._values}
        for key, name in gained.items():
            columns[name] = _written(self._values[key], plan.kinds[key], plan.kinds[key] == "code")
        categories = [
            name for name in columns if plan.kinds.get(folded(name), "number") != "number"
        ]
        empty = [name for name in own.description.empty if folded(name) not in gained]
        columns |= dict.fromkeys(empty, pa.nulls(self._people, pa.float64()))
        taken = {*map(folded, columns)}

        def added(name: str, cells: Column) -> str:
            while folded(name) in taken:
                name += "_"
            taken.add(folded(name))
            columns[name] = cells
            return name

        filled = {
            name: added(f"{name}_filled", pa.array(self._unknown[key]))
            for key, name in gained.items()
        }
        distance = {
            donor: added(f"{donor}_distance", pa.array(cells, from_pandas=True))
            for donor, cells in self._distances.items()
        }
        not_inputs = [own.id_column, *empty, *filled.values(), *distance.values()]
        markers = Markers(filled, distance)
        compared = [name for name in own.description.kinds if folded(name) in self._compared]
        return with_roles(pa.table(columns), not_inputs, categories, compared), markers

    def _add(self, name: str, rows: Ints, cells: Column) -> None:
        places = np.full(self._people, -1)
        places[rows] = np.arange(len(rows))
        spread = cells.take(pa.array(places, mask=places < 0))
        self._values[name] = pc.coalesce(self._values.get(name, spread), spread)


def _written(cells: Column, kind: str, is_unblended: bool) -> Column:
    if kind == "text":
        return cells
    numbers = cells.cast(pa.float64())
    return whole_if_possible(numbers) if is_unblended else numbers
