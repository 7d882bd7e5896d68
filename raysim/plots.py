"""The report's plots. Each takes runs and returns a matplotlib figure."""

from raysim.report.bars import causes, funnel, shares
from raysim.report.curves import accuracy, eligibility, movement
from raysim.report.effects import epsilon, personal
from raysim.report.timeline import timeline

__all__ = [
    "accuracy",
    "causes",
    "eligibility",
    "epsilon",
    "funnel",
    "movement",
    "personal",
    "shares",
    "timeline",
]
