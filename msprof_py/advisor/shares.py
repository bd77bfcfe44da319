"""The shares of a step from which a finding matters."""

PROBLEM_SHARE = 0.05
"""Real steps vary by about 3%, so a gain of this size shows in the next capture."""
MINOR_SHARE = 0.01
"""A smaller gain is seldom worth a change to the program. The terminal folds such findings into one line."""
NEGLIGIBLE_SHARE = 0.002
"""A smaller gain is within the replay's own error, and is not reported."""
