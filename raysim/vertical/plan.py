"""Who asks whom for which columns, from the sites' descriptions alone."""

from collections.abc import Mapping
from dataclasses import dataclass

from raysim.job.schema.completion import CompletionJob
from raysim.tabular.grid import folded
from raysim.util.errors import InputError, suggest
from raysim.vertical.messages import Description, Kind


@dataclass(frozen=True)
class Pair:
    """One site's dealings with another. Columns go by their folded names."""

    site: str
    donor: str
    shared: list[str]
    block: list[str]  # what the donor has and the site lacks
    estimated: list[str]  # of those, what no earlier donor estimates


@dataclass(frozen=True)
class Plan:
    names: dict[str, str]  # each column, as the first site that has it spells it
    kinds: dict[str, Kind]
    pairs: dict[str, list[Pair]]  # by site; the donor that shares the most columns comes first


def plan_of(job: CompletionJob, sites: Mapping[str, Description]) -> Plan:
    names: dict[str, str] = {}
    kinds: dict[str, Kind] = {}
    holders: dict[str, str] = {}
    for site, description in sites.items():
        for name, kind in description.kinds.items():
            key = folded(name)
            names.setdefault(key, name)
            first, earlier = holders.setdefault(key, site), kinds.setdefault(key, kind)
            if (kind == "number") != (earlier == "number"):
                numeric, other = (site, first) if kind == "number" else (first, site)
                raise InputError(
                    f"{name} holds numbers at sites.{numeric} and text at sites.{other}. Write it "
                    "alike at both, or rename it at one if they are different things."
                )
            kinds[key] = "text" if kind == "text" else earlier
    check_listed(job, sites)
    held = {site: {*map(folded, each.kinds)} for site, each in sites.items()}
    return Plan(names, kinds, {site: _pairs(job, site, held, names) for site in sites})


def check_listed(job: CompletionJob, sites: Mapping[str, Description]) -> None:
    """Refuse a job that lists a column which no site has."""
    names = [name for each in sites.values() for name in each.kinds]
    known = {*map(folded, names), *(folded(name) for each in sites.values() for name in each.empty)}
    for key in ("categories", "not_compared"):
        for name in getattr(job, key):
            if folded(name) not in known:
                hint = suggest(name, names)[:300]
                raise InputError(f"{key}: no site has a column {name!r}. {hint}")


def _pairs(
    job: CompletionJob, site: str, held: Mapping[str, set[str]], names: Mapping[str, str]
) -> list[Pair]:
    own, pairs = held[site], []
    compared = own - {*map(folded, job.not_compared)}
    lacking = names.keys() - own
    others = [other for other in held if other != site]
    for donor in sorted(others, key=lambda other: -len(held[other] & compared)):
        shared = sorted(held[donor] & compared)
        block = [name for name in names if name in held[donor] - own]
        estimated = [name for name in block if name in lacking]
        if estimated and not shared and held[donor] & own:
            raise InputError(
                f"not_compared: leaves sites.{site} and sites.{donor} no shared column to find "
                "neighbours by."
            )
        if estimated and not shared:
            has = {
                each: ", ".join(names[key] for key in names if key in held[each]) for each in held
            }
            raise InputError(
                f"sites.{site} and sites.{donor} have no shared column besides {job.id_column}, so "
                f"no neighbours can be found. {site} has values in {has[site][:200] or 'none'}; "
                f"{donor} in {has[donor][:200]}. Give a column that both hold the same name."
            )
        lacking -= {*estimated}
        if block:
            pairs.append(Pair(site, donor, shared, block, estimated))
    return pairs
