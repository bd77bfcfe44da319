"""Comparing jobs. `diff` and `trend` both compare small records of them, which history.db keeps."""
