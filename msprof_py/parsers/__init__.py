"""Stages that turn files into raw tables, a package for each kind of input."""
