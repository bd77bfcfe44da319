"""Text that stays text when a CSV file is opened as a spreadsheet."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """Put an apostrophe before what would run as a formula, and spell out control characters."""
    if not text.isprintable():
        text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t") else text
