"""Reads a result and returns plain data."""
