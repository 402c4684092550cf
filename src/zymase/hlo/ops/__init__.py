"""Functions that emit StableHLO's ops, by family."""
