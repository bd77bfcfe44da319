from msprof_py.parsers.chrome.dialect import INSTANT_PHASES, SPAN_PHASES, Dialect, Role, Trace, not_understood, span
from msprof_py.parsers.chrome.events import Form

_CATEGORIES = {"glow", "Request", "Runtime", "Copy", "Operator", "Debug", "Standard", "None", "Unknown"}


class Glow(Dialect):
    producer = "Glow"
    args = ("type", "kind")
    may_stay_open = True

    @staticmethod
    def recognises(trace: Trace) -> bool:
        """Early Kineto has Operator and Runtime too, but never pid 0 for them."""
        events = [form for form in trace.forms if form.phase != "M"]
        if "glow" in trace.categories or trace.metadata.get(("process_name", "0")) == "glow":
            return True
        is_marked = "__metadata" in trace.categories or {form.category for form in events} <= _CATEGORIES
        return is_marked and {form.process for form in events} == {"0"}

    def role(self, form: Form) -> Role:
        if form.phase not in SPAN_PHASES | INSTANT_PHASES:
            return not_understood(form)
        operator = form.text("type") or form.text("kind")
        if form.category == "Operator" or (operator and form.category != "Copy"):
            return span(form, "framework", "compute", item=operator, attributes=form.attributes(self.args))
        return span(form, "model" if form.category == "Request" else "library", item=operator)
