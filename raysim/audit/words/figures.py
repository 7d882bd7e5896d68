"""A group's account in words. Its figures add up as they are printed."""

from raysim.audit.verdict.causes import Account
from raysim.audit.verdict.evidence import Evidence

_CAUSES = {
    "gates": "not being eligible (gates and availability)",
    "selection": "selection, as it was invited less often",
    "not invited": "not being invited",
    "interruption": "interrupted work",
    "failures": "failed updates",
    "dropout": "dropout",
    "over-selection": "over-selection",
    "deadline": "the deadline",
    "weighting": "the weighting",
    "work": "unequal work",
    "upload": "changes to the uploads",
    "memory": "the timing of the accepted updates, as later rounds count more",
}
# Where a cause is one of several, or gave more than it took.
_BRIEFLY = {"gates": "eligibility", "selection": "selection", "memory": "the order of the rounds"}
_NAMED = 0.15  # A cause is named if its part is this much of the gap, or of the largest part.


def cause_in_words(cause: str, account: Account, evidence: Evidence) -> str:
    if cause == "deadline" and account.mostly_abandoned:
        return "rounds abandoned with too few updates"
    if cause == "upload" and (rules := evidence.cutting):
        return f"what {listed(rules)} took from the updates"
    if cause == "weighting" and evidence.aggregating:
        return f"the weighting under {evidence.aggregating}"
    if cause == "memory" and "influence" in evidence.clients:
        return "the method's own corrections"
    return _CAUSES[cause]


def shares(account: Account, whole: str, plural: bool = False) -> str:
    """What follows the group's name."""
    holds = "hold" if plural else "holds"
    return f"{holds} {account.fair:.1%} of the rows and got {account.got:.1%} of the {whole}"


def blame(account: Account, evidence: Evidence, plural: bool = False) -> str:
    """The largest cause, and then the others."""
    tenths, it = _tenths(account), "them" if plural else "it"
    lasting = "" if tenths[account.cause] == min(tenths.values()) else " lasting"
    cause = cause_in_words(account.cause, account, evidence)
    if plural:
        cause = cause.replace("it was", "they were")
    said = f"The largest{lasting} cause is {cause}"
    if tenths[account.cause] >= 0:
        return f"{said}. {balance(account, evidence, plural)}"
    said += f", which cost {it} {_points(tenths[account.cause])} points of share."
    others = {name: each for name, each in tenths.items() if name != account.cause}
    if not others:
        return said
    clauses = [_clause(name, each, account, evidence, it) for name, each in others.items()]
    return f"{said} {_capital(listed(clauses))}, {_in_all(tenths)}."


def balance(account: Account, evidence: Evidence, plural: bool = False) -> str:
    """All the causes alike, with none to blame."""
    tenths, it = _tenths(account), "them" if plural else "it"
    first, *others = (_clause(*each, account, evidence, it) for each in tenths.items() if each[1])
    return f"{_capital(listed([f'{first} points of share', *others]))}, {_in_all(tenths)}."


def listed(names: list[str], most: int = 6) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _tenths(account: Account) -> dict[str, int]:
    """Tenths of a point by cause, losses first. They sum to the gap of the printed shares."""
    parts = account.parts.sort_values()
    gap = _printed(account.got) - _printed(account.fair)
    bar = max(_NAMED * max(abs(parts.sum()), parts.abs().max()) / 2, 0.0005)
    named = {
        str(name): round(1000 * part)
        for name, part in parts.items()
        if abs(part) >= bar or name == account.cause
    }
    rest = gap - sum(named.values())
    if round(1000 * parts.drop([*named]).sum()) and rest:
        return named | {"other causes": rest}
    named[max(named, key=lambda name: abs(named[name]))] += rest  # Only rounding is left.
    return named


def _clause(cause: str, tenths: int, account: Account, evidence: Evidence, it: str) -> str:
    if cause in account.lucky:
        cause = f"chance variation in {_BRIEFLY[cause]}"
    elif cause == "upload" and tenths > 0:
        cause = _CAUSES[cause]
    elif cause == "memory" and "influence" in evidence.clients:
        cause = "the method's memory" if evidence.remembers else "the method's own corrections"
    elif cause in _CAUSES:
        cause = _BRIEFLY.get(cause) or cause_in_words(cause, account, evidence)
    return f"{cause} {'gave' if tenths > 0 else 'cost'} {it} {_points(tenths)}"


def _in_all(tenths: dict[str, int]) -> str:
    total = sum(tenths.values())
    return f"for a {'gain' if total > 0 else 'loss'} of {_points(total)} in all"


def _printed(share: float) -> int:
    return round(10 * float(f"{share:.1%}".removesuffix("%")))


def _points(tenths: int) -> str:
    return f"{abs(tenths) / 10:.1f}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
