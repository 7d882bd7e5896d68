"""MIFA (Gu et al. 2021): step along every client's last update, heard in this round or not."""

from raysim.rules.algorithms.fedvarp import FedVARP


class MIFA(FedVARP):
    """With wᵢ = pᵢ, FedVARP's step is the refreshed Σ pᵢ hᵢ."""

    own_weighting = "population"
