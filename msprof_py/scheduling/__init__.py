"""Batch runs: finding the projects under a root, and parsing those that are new or changed."""
