"""What `jit` does: captures a call, guards its trace, and runs the executable."""

from zymase.jitting import eager  # It takes the NumPy calls on a `DeviceArray`.
