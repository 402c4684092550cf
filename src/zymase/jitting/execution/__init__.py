"""The path of every call: guards, the executable, and the way back to Python's objects."""
