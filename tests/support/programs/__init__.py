"""Seeded random programs, and functions written for other libraries."""
