"""Reads and writes modules: as text, as bytecode and as portable artifacts."""
