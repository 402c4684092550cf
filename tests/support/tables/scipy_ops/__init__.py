"""Tables of SciPy calls."""
