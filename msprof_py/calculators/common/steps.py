"""Which steps each device has."""

import re

import numpy as np

from msprof_py.arrays import NULL, Frame, distinct, group_by, median
from msprof_py.calculators.common.engine_marks import Batch
from msprof_py.calculators.common.found_steps import repeating_windows
from msprof_py.calculators.common.host_marks import MARK_TABLES, HostMarks
from msprof_py.calculators.common.periods import periods
from msprof_py.calculators.common.repetition import NoSteps
from msprof_py.calculators.common.work import WORK_TABLES, DeviceWork, window_at, work_by_device
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common, reported, serving
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_PLAIN_REPEATS = 3
_GRAPH_LAUNCH = re.compile(r"GraphLaunch|aclmdl\w*Execute")


class StepWindows(Calculator):
    """Takes the first of these that a device has: the span that the user named, the framework's marks on the device, an
    engine's annotations, graph iterations, marks on the host, the repetition of its kernels. Without any, the whole run
    is one step."""

    reads = (*WORK_TABLES, *MARK_TABLES, analysed.iterations, serving.step_search, reported.reported_steps)
    writes = (analysed.steps, serving.serving_steps, serving.repetitions)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        marks, options = HostMarks(view), view.columns(serving.step_search)
        searches, is_off = options.span_name[options.is_off != 1].tolist(), bool((options.is_off == 1).any())
        # Marks on the device need none of its tasks, which are most of the memory.
        settled = set() if searches or marks.batches else set(view.column(analysed.iterations, "device_id").tolist())
        for work in work_by_device(
            view, lambda work: work.tasks.take(np.arange(0)) if work.device_id in settled else work.tasks
        ):
            annotations = marks.of_engine(work.device_id)
            steps = _marked(work, marks, annotations, view, out)
            if searches and searches[0] is not None:
                chosen = _from_host_marks(work, marks.named(searches[0], work.device_id, out), out)
                steps = chosen if chosen.length else steps
            elif searches and steps.length > 1 and len(distinct(steps.model_id)) == 1:
                out.inform(
                    "steps_already_marked", "--find-steps", 1, "The capture marks its steps, so those were used."
                )
            elif searches or not (steps.length or is_off):
                steps = _searched(work, steps, bool(searches), view, out)
            if not steps.length:
                steps = _whole_run(work)
            steps = steps.take(np.argsort(steps.start_ns, kind="stable"))
            out.write(analysed.steps, device_id=work.device_id, **steps, **periods(work, steps, view))
            if annotations.length:
                _write_serving(work, steps, annotations, marks, view, out)


def _marked(work: DeviceWork, marks: HostMarks, annotations: Frame, view: ViewModel, out: Writer) -> Frame:
    iterations = view.columns(analysed.iterations)
    iterations = iterations.take(iterations.device_id == work.device_id)
    is_framework = iterations.kind == "framework"
    iterations = iterations.only("model_id", "index_id", "start_ns", "end_ns")
    program = marks.of_program(work.device_id)
    if is_framework.any() and annotations.length <= np.count_nonzero(is_framework):
        return iterations.take(is_framework)
    # A profiler that steps with the engine gives the same steps under its own numbers.
    if annotations.length > program.length:
        return _from_host_marks(work, annotations, out)
    return iterations if iterations.length and not annotations.length else _from_host_marks(work, program, out)


def _searched(work: DeviceWork, marked: Frame, is_wanted: bool, view: ViewModel, out: Writer) -> Frame:
    """Unless the user asked for the search, only a plain repetition counts, and finding none is no news."""
    found, device = repeating_windows(work, view), f"device {work.device_id}" if work.device_id >= 0 else "the host"
    if isinstance(found, NoSteps):
        message = f"No steps were found on {device}: {found.reason}. Name a span that begins each with --step-span."
        out.warn("steps_not_found", "--find-steps", is_wanted, message)
        return marked
    windows, on_host = found
    # One kernel that runs again and again has nothing that a step would add to its own figures.
    is_plain = windows.length >= _PLAIN_REPEATS and np.count_nonzero(work.is_of("compute")) >= 2 * windows.length
    if not is_plain and not is_wanted:
        return marked
    step_ns = int(median(np.diff(windows.end_ns)))
    out.write(serving.repetitions, device_id=work.device_id, count=windows.length, step_ns=step_ns)
    message = f"The capture marks no steps. These of {device} were found from the repetition of its kernels."
    out.inform("steps_found", "steps", windows.length, message)
    if on_host:
        return _from_host_marks(work, windows, out)
    return Frame(windows, model_id=np.full(windows.length, common.NO_MODEL))


def _from_host_marks(work: DeviceWork, marks: Frame, out: Writer) -> Frame:
    if work.device_id == common.HOST_DEVICE or not marks.length:
        windows = marks.only("start_ns", "end_ns")
    else:
        launched = work.bounding()
        mark = np.where(launched.request_ns == NULL, NULL, window_at(marks.start_ns, marks.end_ns, launched.request_ns))
        launched, mark = launched.take(mark != NULL), mark[mark != NULL]
        groups = group_by(mark)
        message = f"These steps launched nothing on device {work.device_id}, so they have no window there."
        out.inform("empty_step", "host_steps", marks.length - len(groups.first), message)
        marks = marks.take(mark[groups.first])
        windows = Frame(start_ns=groups.min(launched.start_ns), end_ns=groups.max(launched.end_ns))
    model_id = np.full(marks.length, common.NO_MODEL)
    return Frame(
        windows, model_id=model_id, index_id=marks.index_id, host_start_ns=marks.start_ns, host_end_ns=marks.end_ns
    )


def _whole_run(work: DeviceWork) -> Frame:
    bounds = work.bounding()
    if not bounds.length:
        bounds = work.tasks
    return Frame(
        model_id=np.array([common.NO_MODEL]),
        index_id=np.array([0]),
        start_ns=bounds.start_ns.min(keepdims=True),
        end_ns=bounds.end_ns.max(keepdims=True),
    )


def _write_serving(
    work: DeviceWork, steps: Frame, annotations: Frame, marks: HostMarks, view: ViewModel, out: Writer
) -> None:
    """A row for each step that holds exactly one annotation."""
    if "host_start_ns" not in steps:
        return
    step = window_at(steps.host_start_ns, steps.host_end_ns, (annotations.start_ns + annotations.end_ns) // 2)
    is_alone = (step != NULL) & (np.bincount(step + 1)[step + 1] == 1)
    annotations, step = annotations.take(is_alone), step[is_alone]
    kernels = work.tasks.take((work.is_of("compute") | work.is_of("communication")) & (work.tasks.span_id != NULL))
    kinds = view.columns(common.span_kinds, "id", "name")
    replays = kinds.id[[_GRAPH_LAUNCH.search(name) is not None for name in kinds.name.tolist()]]
    in_graph = np.isin(view.lookup(common.span_records, kernels.span_id, "kind_id").kind_id, replays)
    slot = window_at(steps.host_start_ns, steps.host_end_ns, kernels.request_ns) + 1
    launches = np.flatnonzero(in_graph)[group_by(kernels.span_id[in_graph]).first]
    counts = {
        name: np.bincount(slot[rows], minlength=steps.length + 1)[step + 1]
        for name, rows in (("kernels", slice(None)), ("graph_kernels", in_graph), ("graph_launches", launches))
    }
    batches = [marks.batches[kind_id] for kind_id in annotations.kind_id.tolist()]
    said = {name: [getattr(batch, name) for batch in batches] for name in Batch._fields}
    ids = {"device_id": work.device_id, "index_id": steps.index_id[step], "span_id": annotations.id}
    out.write(serving.serving_steps, **ids, **said, **counts)
