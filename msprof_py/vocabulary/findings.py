"""The one form that every judgement takes."""

from typing import Any, Literal

import msgspec

Severity = Literal["problem", "note", "minor"]


class Instance(msgspec.Struct, frozen=True):
    """One occurrence of a finding, by its rank's own clock."""

    rank_id: int
    start_ns: int
    end_ns: int
    task_id: int | None = None
    """Its row of `task_records`, if it is one task."""
    op_id: int | None = None
    """Its row of `communication_ops`, if it is one op."""
    span_id: int | None = None
    """Its row of `span_records`, if it is one host span."""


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
    saving_bytes: int | None = None
    """For a finding on memory, by how much the peak would fall."""
    mean_step_ns: int | None = None
    """Set if the fault hits only some steps. `saving_ns` is then a mean over all steps, and a part of this step."""
    in_model: str | None = None
    """The place in the model: pass, block and layers, as far as the kernels have these labels."""
    doubts: list[str] = []
    """Why its saving may be wrong."""
    instance: Instance | None = None
    """Where to see it on the timeline."""

    def __repr__(self) -> str:
        return f"<Finding {self.code}, {self.severity}, saving_ns={self.saving_ns}>"
