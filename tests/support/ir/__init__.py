"""Builds, runs and checks modules below the tracer."""
