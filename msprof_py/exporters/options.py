from dataclasses import dataclass


@dataclass(frozen=True)
class ExportOptions:
    """How deep an export of spans goes, and where it is sent."""

    level: str | None = None
    endpoint: str | None = None
