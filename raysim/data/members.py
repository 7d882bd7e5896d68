"""Which segment each client is in, where the data names its clients."""

import numpy as np

from raysim.data.files import in_natural_order
from raysim.data.shards import Owners
from raysim.job.schema.segment import Segment
from raysim.util.arrays import Ints
from raysim.util.errors import InputError, suggest


def assign_segments(stated: dict[str, Segment], owners: Owners) -> tuple[dict[str, Segment], Ints]:
    """The segments with their sizes, and the data's number for each client of the fleet."""
    in_order = sorted(range(len(owners.names)), key=lambda at: in_natural_order(owners.names[at]))
    if owners.segments is None:
        segments = stated or {"all": Segment()}
        members = _by_members(segments, owners.names, in_order)
    else:
        segments, members = _by_column(stated, owners.segments, in_order)
    for name, segment in segments.items():
        if segment.clients not in (0, len(members[name])):
            raise InputError(
                f"segments.{name}.clients: is {segment.clients:,}, and the data has "
                f"{len(members[name]):,} clients in that segment. Remove the key."
            )
    sized = {
        name: each.model_copy(update={"clients": len(members[name])})
        for name, each in segments.items()
    }
    return sized, np.concatenate([members[name] for name in segments])


def _by_column(
    stated: dict[str, Segment], homes: list[str], in_order: list[int]
) -> tuple[dict[str, Segment], dict[str, list[int]]]:
    members: dict[str, list[int]] = {}
    for client in in_order:
        members.setdefault(homes[client], []).append(client)
    for name, segment in stated.items():
        if segment.members:
            raise InputError(f"segments.{name}.members: the data gives the segments. Remove it.")
        if name not in members:
            raise InputError(
                f"segments.{name}: no client of the data is in it. {suggest(name, members)}"
            )
    others = sorted(members.keys() - stated.keys(), key=in_natural_order)
    return stated | dict.fromkeys(others, Segment()), members


def _by_members(
    segments: dict[str, Segment], names: list[str], in_order: list[int]
) -> dict[str, list[int]]:
    """Each segment's clients: listed members first, then segments with a count, then the rest."""
    free = {names[client]: client for client in in_order}
    members: dict[str, list[int]] = {}
    for name, segment in segments.items():
        for member in segment.members or []:
            if member not in free:
                hint = suggest(member, names) if len(names) <= 10_000 else ""
                cause = f"the data has no client {member!r}. {hint[:300]}"
                raise InputError(
                    f"segments.{name}.members: "
                    + (f"{member!r} is listed twice. Keep one." if member in names else cause)
                )
            members.setdefault(name, []).append(free.pop(member))
    rest = list(free.values())
    for name in sorted(
        (n for n in segments if n not in members), key=lambda n: not segments[n].clients
    ):
        wanted = segments[name].clients or len(rest)
        if not 0 < wanted <= len(rest):
            raise InputError(
                f"segments.{name}: only {len(rest):,} of the data's {len(names):,} clients are "
                "left for it. Give each segment its members."
            )
        members[name], rest = rest[:wanted], rest[wanted:]
    if rest:
        raise InputError(
            f"segments: {len(rest):,} of the data's {len(names):,} clients are in no segment, such "
            f"as {names[rest[0]]!r}. A segment with neither members nor clients takes the rest."
        )
    return members
