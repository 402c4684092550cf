"""Finds the objects of a call, and traces the function on stand-ins for them."""
