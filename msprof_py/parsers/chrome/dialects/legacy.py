from msprof_py.parsers.chrome.dialect import Dialect, Role, Task, Trace, not_understood, task
from msprof_py.parsers.chrome.dialects.pytorch import host_span
from msprof_py.parsers.chrome.events import Form, whole


class Legacy(Dialect):
    """The autograd profiler, from Python or from C++, and go-pytorch's variant of it."""

    counts_from_start = True
    tasks_follow_launch = True

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.producer = "go-pytorch" if trace.has_layer_figures else "PyTorch autograd profiler"

    @staticmethod
    def recognises(trace: Trace) -> bool:
        return trace.has_layer_figures or any(form.process.lower() == "cpu functions" for form in trace.forms)

    def role(self, form: Form) -> Role:
        if form.phase != "X":
            return not_understood(form)
        if form.process.lower() == "cuda functions":
            return Task(whole(form.thread, 0), 0, task(form.name, "kernel", "compute"))
        return host_span(form._replace(category="cpu_op"), marks_annotations=False)
