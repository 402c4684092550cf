"""Products, and `np.linalg`."""
