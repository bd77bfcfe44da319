"""Stages that derive tables from tables."""
