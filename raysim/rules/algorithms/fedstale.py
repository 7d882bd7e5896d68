"""FedStale (Rodio and Neglia 2024): FedVARP with FedAU's weights, and less trust in old updates."""

from dataclasses import dataclass

from raysim.job.schema.values import Share
from raysim.rules.algorithms.fedvarp import FedVARP


@dataclass(frozen=True)
class FedStale(FedVARP):
    beta: Share = 0.5

    own_weighting = "fedau"
