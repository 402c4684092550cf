"""Python's built-in functions and `math`, on traced values."""
