"""The coordinate median (Yin et al. 2018), which ignores the weights."""

import raysim


class Median(raysim.Rule):
    def aggregate(self, updates, weights, cohort, memory):
        ordered = updates.sort(dim=0).values
        return (ordered[(len(updates) - 1) // 2] + ordered[len(updates) // 2]) / 2
