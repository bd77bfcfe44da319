from msprof_py.parsers.chrome.dialect import INSTANT_PHASES, SPAN_PHASES, Dialect, Role, Trace, not_understood, span
from msprof_py.parsers.chrome.events import Form


class Unknown(Dialect):
    """Any other trace. Its spans are kept, but nothing says which of them are work."""

    producer = "Chrome trace of an unknown producer"
    counts_from_start = True

    @staticmethod
    def recognises(trace: Trace) -> bool:
        return True

    def role(self, form: Form) -> Role:
        return span(form, "model") if form.phase in SPAN_PHASES | INSTANT_PHASES else not_understood(form)
