"""FedRolex (Alam et al. 2022): HeteroFL, with a window of units that moves on each round."""

from raysim.rules.narrower.heterofl import HeteroFL


class FedRolex(HeteroFL):
    def first_unit(self, number: int) -> int:
        return number - 1
