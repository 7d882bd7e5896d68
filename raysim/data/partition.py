"""Who owns which row. Each function returns an owner, from 0, for every row it is given."""

import heapq

import numpy as np
from numpy.random import Generator

from raysim.util.arrays import Array, Floats, Ints
from raysim.util.errors import InputError


def share_out(rows: int, weights: Array, rng: Generator) -> Ints:
    """Owners in random order. Each gets its quota rounded up or down, with no bias to either."""
    edges = np.floor(np.cumsum(weights / weights.sum()) * rows + rng.uniform(1e-6, 1 - 1e-6))
    counts = np.diff(edges.astype(np.int64), prepend=0)
    return rng.permutation(np.repeat(np.arange(len(weights)), counts))


def dirichlet(labels: Ints, amounts: Floats, alpha: float, rng: Generator) -> Ints:
    """Split each label among the clients in proportions drawn from Dirichlet(alpha)."""
    owners = np.empty(len(labels), np.int64)
    for rows in rows_by_label(labels).values():
        proportions = rng.dirichlet(np.full(len(amounts), alpha))
        owners[rows] = share_out(len(rows), proportions * amounts, rng)
    return owners


def few_labels(labels: Ints, amounts: Floats, per_client: int, rng: Generator) -> Ints:
    """Give each client `per_client` labels, and split each label among its holders."""
    groups = list(rows_by_label(labels).values())
    clients = len(amounts)
    least = -(-len(groups) // clients)
    if not least <= per_client <= len(groups):
        raise InputError(
            f"data.labels_per_client: must be from {least} to {len(groups)}, not {per_client}, "
            f"for {clients} clients that share {len(groups)} labels."
        )
    sizes = np.array([len(rows) for rows in groups])
    holders: list[list[int]] = [[] for _ in groups]
    held = np.zeros(len(groups))
    for client in rng.permutation(clients):
        # The least crowded labels go first. Jitter varies the combinations, and stays below one
        # holder so that an unheld label always wins.
        crowding = (held + rng.random(len(groups)) * (held > 0)) / sizes
        for label in np.lexsort((rng.random(len(groups)), crowding))[:per_client]:
            holders[label].append(client)
            held[label] += 1
    owners = np.empty(len(labels), np.int64)
    for rows, holding in zip(groups, holders, strict=True):
        owners[rows] = np.array(holding)[share_out(len(rows), amounts[holding], rng)]
    return owners


def sorted_by_label(labels: Ints, amounts: Floats, rng: Generator) -> Ints:
    """Sort the rows by label, in a random order within each, and cut them into shards in turn."""
    owners = np.empty(len(labels), np.int64)
    order = np.lexsort((rng.random(len(labels)), labels))
    owners[order] = np.sort(share_out(len(labels), amounts, rng))
    return owners


def fill_empty(owners: Ints, clients: int, rng: Generator) -> int:
    """Move one row from the largest shard to each empty client, in place. Returns how many."""
    counts = np.bincount(owners, minlength=clients)
    empty = np.flatnonzero(counts == 0)
    if len(empty):
        shuffled = rng.permutation(len(owners))
        by_owner = shuffled[np.argsort(owners[shuffled], kind="stable")]
        starts = np.cumsum(counts) - counts
        largest = [(-count, client) for client, count in enumerate(counts.tolist())]
        heapq.heapify(largest)
        for client in empty:
            minus_count, donor = largest[0]
            owners[by_owner[starts[donor] - minus_count - 1]] = client
            heapq.heapreplace(largest, (minus_count + 1, donor))
    return len(empty)


def favouring(
    labels: Ints, favoured: list[list[int]], sizes: Floats, skew: float, rng: Generator
) -> Ints:
    """Rows to segments, of which some favour labels.

    Those that favour a label get `skew` of its rows, and the others the rest. The labels that
    nobody favours then bring the segments as near to their `sizes` as they can.
    """
    owners = np.full(len(labels), -1)
    for label, rows in rows_by_label(labels).items():
        keen = np.array([label in each for each in favoured])
        if keen.any():
            weights = sizes * keen / sizes[keen].sum()
            if not keen.all():
                weights = skew * weights + (1 - skew) * sizes * ~keen / sizes[~keen].sum()
            owners[rows] = share_out(len(rows), weights, rng)
    free = owners < 0
    if free.any():
        held = np.bincount(owners[~free], minlength=len(sizes))
        short = np.ones(len(sizes), bool)
        while True:
            level = (free.sum() + held[short].sum()) / sizes[short].sum()
            if (held[short] <= level * sizes[short]).all():
                break
            short &= held <= level * sizes
        owners[free] = share_out(int(free.sum()), (level * sizes - held) * short, rng)
    return owners


def like_training(
    test_labels: Ints, labels: Ints, owners: Ints, clients: int, rng: Generator
) -> Ints:
    """Owners for a test set, so that each client's test labels follow its training labels."""
    training = rows_by_label(labels)
    test_owners = np.empty(len(test_labels), np.int64)
    for label, rows in rows_by_label(test_labels).items():
        holders = owners[training[label]] if label in training else owners
        test_owners[rows] = share_out(len(rows), np.bincount(holders, minlength=clients), rng)
    return test_owners


def rows_by_label(labels: Ints) -> dict[int, Ints]:
    order = np.argsort(labels, kind="stable")
    values, firsts = np.unique(labels[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, firsts[1:]), strict=True))
