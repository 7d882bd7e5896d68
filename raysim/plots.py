"""The report's plots. Each takes runs and returns a matplotlib figure."""

from raysim.report.plots.bars import causes, funnel, shares
from raysim.report.plots.curves import accuracy, eligibility, movement
from raysim.report.plots.effects import epsilon, personal
from raysim.report.plots.timeline import timeline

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
