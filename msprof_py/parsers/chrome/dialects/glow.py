from msprof_py.parsers.chrome.dialect import INSTANT_PHASES, SPAN_PHASES, Dialect, Role, Trace, not_understood, span
from msprof_py.parsers.chrome.events import Form

_OWN_CATEGORIES = {"glow", "Request", "Copy", "Debug", "Standard"}
_CATEGORIES = _OWN_CATEGORIES | {"Operator", "Runtime", "None", "Unknown", "__metadata"}


class Glow(Dialect):
    producer = "Glow"
    args = ("type", "kind")
    may_stay_open = True

    @staticmethod
    def recognises(trace: Trace) -> bool:
        """Early Kineto has Operator and Runtime too, but never pid 0 for them."""
        events = [form for form in trace.forms if form.phase != "M"]
        if trace.metadata.get(("process_name", "0")) == "glow" or "glow" in trace.categories:
            return True
        return bool(events) and all(form.category in _CATEGORIES and form.process == "0" for form in events)

    def role(self, form: Form) -> Role:
        if form.phase not in SPAN_PHASES | INSTANT_PHASES:
            return not_understood(form)
        operator = form.text("type") or form.text("kind")
        if form.category == "Operator" or (operator and form.category != "Copy"):
            return span(form, "framework", "compute", item=operator, attributes=form.attributes(self.args))
        return span(form, "model" if form.category == "Request" else "library", item=operator)
