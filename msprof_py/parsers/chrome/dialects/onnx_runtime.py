from msprof_py.parsers.chrome.dialect import Dialect, Role, Trace, kernel, not_understood, span
from msprof_py.parsers.chrome.events import Form

_ATTRIBUTES = ("op_name", "provider", "node_index", "output_type_shape", "parameter_size", "output_size")


class OnnxRuntime(Dialect):
    producer = "ONNX Runtime"
    args = (*_ATTRIBUTES, "input_type_shape", "stream")
    counts_from_start = True

    @staticmethod
    def recognises(trace: Trace) -> bool:
        return "Session" in trace.categories or any(
            form.category == "Node" and "op_name" in form.args for form in trace.forms
        )

    def role(self, form: Form) -> Role:
        if form.phase != "X":
            return not_understood(form)
        if form.category == "Kernel":
            return kernel(
                0,
                form.number("stream", 0),
                form.name,
                self.trace.category_of(form.name),
                op_type=form.text("op_name") or None,
            )
        if form.category != "Node":
            return span(form, "model" if form.category == "Session" else "library")
        category = None if form.name.endswith(("_fence_before", "_fence_after")) else "compute"
        facts = {"item": form.text("op_name"), "shape": form.text("input_type_shape")}
        return span(form, "framework", category, **facts, attributes=form.attributes(_ATTRIBUTES))
