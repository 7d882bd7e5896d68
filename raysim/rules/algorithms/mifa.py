"""MIFA (Gu et al. 2021): step along every client's last update, from this round or before."""

from raysim.rules.algorithms.fedvarp import FedVARP


class MIFA(FedVARP):
    """With wᵢ = pᵢ, FedVARP's step is the refreshed Σ pᵢ hᵢ."""

    own_weighting = "population"
