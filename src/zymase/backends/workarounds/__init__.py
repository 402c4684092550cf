"""Ways round XLA's faults: its wrong results, crashes and hangs."""
