"""A cluster's summary in words."""
