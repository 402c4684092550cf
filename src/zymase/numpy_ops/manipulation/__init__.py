"""Functions that copy, cast, reshape, join or iterate over arrays."""
