"""Runs a stretch of a function block by block along an axis, such as a batch or a query's row.

A block goes through the whole stretch on one core while it is in the cache. So a product's bias,
activation and statistics cost no pass over memory, a recurrence needs no meeting of the cores at
each step, and the scores of attention never exist all at once.
"""

from zymase.backends.cpu.blocking.emission import with_blocks
