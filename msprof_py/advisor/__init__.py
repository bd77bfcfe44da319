"""The advisor runs the rules of `order.py` on a job, and sorts what they find by its gain."""

from msprof_py.advisor.case import Case
from msprof_py.advisor.claims import Claim
from msprof_py.advisor.examination import examine
from msprof_py.advisor.registry import rule
from msprof_py.advisor.shares import MINOR_SHARE, NEGLIGIBLE_SHARE, PROBLEM_SHARE
from msprof_py.vocabulary.findings import Finding

__all__ = ["MINOR_SHARE", "NEGLIGIBLE_SHARE", "PROBLEM_SHARE", "Case", "Claim", "Finding", "examine", "rule"]
