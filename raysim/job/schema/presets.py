"""Named devices and availability for a segment. docs/fleets.md says where the numbers come from."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from raysim.job.schema.by_label import PerClient, TiedShare, middle_of, stated_values

COMPUTE_KEYS = ("seconds_per_step", "seconds_per_row", "flops_per_second", "capacity")
_SHARES: TypeAdapter[PerClient] = TypeAdapter(TiedShare)


def _percentiles(low: float, median: float, high: float) -> dict[str, Any]:
    return {"distribution": "percentiles", "low": low, "median": median, "high": high}


PRESETS: dict[str, dict[str, Any]] = {
    "phone": {
        "seconds_per_row": _percentiles(0.063, 0.15, 0.537),
        "bandwidth": _percentiles(1.798, 5.504, 32.635),
        "latency": 0.1,
        "noise": 0.2,
        "dropout": 0.06,
        "gates": {
            "charging": {
                "share": 0.209,
                "spell": "82m",
                "burstiness": 1.75,
                "peak_hour": 0.0,
                "peak_share": 0.28,
                "spread": 0.8,
                "correlation": 0.3,
            },
            "idle": {
                "share": 0.556,
                "spell": "45m",
                "burstiness": 2.4,
                "peak_hour": 3.0,
                "peak_share": 0.69,
                "spread": 0.7,
                "correlation": 0.3,
            },
            "unmetered": {
                "share": 0.408,
                "spell": "200m",
                "burstiness": 1.7,
                "spread": 3.2,
                "never": 0.1,
                "correlation": 0.3,
            },
        },
    },
    "hospital": {
        "seconds_per_row": {"distribution": "lognormal", "median": 0.005, "sigma": 0.7},
        "bandwidth": {"distribution": "lognormal", "median": 100.0, "sigma": 0.7},
        "latency": 0.02,
        "noise": 0.1,
        "dropout": 0.01,
        "gates": {"online": {"share": 0.98, "spell": "7d"}},
    },
}


def expanded(preset: str, own: dict[str, Any]) -> dict[str, Any]:
    """The preset's keys under a segment's own. An own key also displaces those it contradicts."""
    keys = dict(PRESETS[preset])
    if any(own.get(key) is not None for key in COMPUTE_KEYS):
        del keys["seconds_per_row"]
    if own.get("capacity"):
        del keys["bandwidth"]
    if own.get("trace"):
        del keys["gates"]
    elif own.get("gates") and isinstance(own["gates"], dict):
        changed = {
            name: _gate(keys["gates"].get(name), gate) for name, gate in own["gates"].items()
        }
        gates = keys["gates"] | changed
        own = own | {"gates": {name: gate for name, gate in gates.items() if gate is not None}}
    return keys | own


def _gate(preset: dict[str, Any] | None, own: Any) -> Any:
    if preset is None or not isinstance(own, dict):
        return own
    gate = preset | own
    try:
        shares = _SHARES.validate_python(own.get("share"), strict=True)
    except ValidationError:
        return gate  # The gate's own check says what is wrong.
    # The preset's rhythm and its absentees follow the new share, so that it is always possible.
    before, share, most = preset["share"], middle_of(shares), max(stated_values(shares))
    if "never" in preset and "never" not in own:
        gate["never"] = preset["never"] * min(1, (1 - most) / (1 - before))
    if "peak_share" in preset and "peak_share" not in own:
        rise = preset["peak_share"] - before
        gate["peak_share"] = share + rise * min(share / before, (1 - share) / (1 - before))
    return gate
