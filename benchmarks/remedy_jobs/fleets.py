"""Four fleets of 100 phones. In each, another cause keeps the 7s, 8s and 9s from being heard."""

from pathlib import Path
from typing import Any

FLEETS = ("traces", "deadline", "unequal-work", "label-tied")
RARE_CLASSES = [7, 8, 9]


def fleet(name: str, traces: Path | None) -> dict[str, Any]:
    """Its duration is that of about 100 rounds of FedAvg."""
    urban = {"clients": 70, "seconds_per_step": _around(4)}
    rural = {"clients": 30, "seconds_per_step": _around(12), "labels": RARE_CLASSES}
    job: dict[str, Any] = {
        "duration": 6000,
        "data": {"source": "digits", "label_skew": 0.9},
        "model": {"kind": "mlp", "hidden": [64]},
        "local": {"epochs": 3, "batch_size": 5},
        "round": {"clients": 10, "deadline": 60},
        "evaluate": {"every": 0},
        "segments": {"urban": urban, "rural": rural},
    }
    if name == "traces":
        for segment in (urban, rural):
            segment["seconds_per_step"] = _around(40)
            segment["trace"] = {"path": str(traces), "format": "flash"}
        urban["require"] = ["idle"]
        job["round"]["deadline"], job["duration"] = 900, 86_400
    elif name == "unequal-work":
        job["round"]["stragglers"] = "partial"
        rural["seconds_per_step"] = _around(30, sigma=0.25)
    elif name == "label-tied":
        seldom = {"by_label": dict.fromkeys(map(str, RARE_CLASSES), 0.05), "otherwise": 0.9}
        job["data"] = {"source": "digits", "partition": "labels", "labels_per_client": 1}
        job["segments"] = {"all": urban | {"clients": 100, "availability": seldom}}
        job["round"]["deadline"] = 120
    return job


def _around(seconds: float, sigma: float = 0.4) -> dict[str, Any]:
    return {"distribution": "lognormal", "median": seconds, "sigma": sigma}
