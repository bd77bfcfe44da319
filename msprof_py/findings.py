"""The one form that every judgement takes."""

from typing import Any, Literal

import msgspec

Severity = Literal["problem", "note", "minor"]


class Finding(msgspec.Struct):
    """Something that costs time, or that casts doubt on the figures."""

    code: str
    """A stable name for scripts, such as `data_loader`."""
    text: str
    """What was found, with its figures."""
    remedy: str
    """What to change or, where the data cannot tell, what to capture."""
    saving_ns: int | None = None
    """What a step would gain; None where that cannot be worked out."""
    severity: Severity = "note"
    """Where there is a saving, the advisor sets this from its share of the step."""
    ranks: list[int] = []
    """The ranks at fault, captured or not."""
    where: str | None = None
    """The place in the user's code: operator, module and `file:line`, as far as the capture has them."""
    evidence: dict[str, Any] = {}
    """Figures by name. A name ends in its unit (`_ns`, `_bytes`, `_share`), and a list of dicts is a table."""
    section: str | None = None
    """The section of the report that shows it."""

    def __repr__(self) -> str:
        return f"<Finding {self.code}, {self.severity}, saving_ns={self.saving_ns}>"


class Advice(msgspec.Struct):
    """A finding on how a job is split, in the older form that `summary` still gives under `advice`."""

    code: str
    message: str
    value: float | None = None
    """The figure that was tested against `threshold`. Both are None for `well_split`."""
    threshold: float | None = None
