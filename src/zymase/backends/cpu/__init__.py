"""Forms of ops and loops that XLA:CPU runs faster."""
