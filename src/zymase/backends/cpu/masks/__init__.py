"""Has a loop work only on the part of an array that a mask such as `iota < i` lets through.

A slice of traced length is kept at its full extent, under such a mask. A row of a sparse matrix
would then cost as much as the whole matrix.
"""
