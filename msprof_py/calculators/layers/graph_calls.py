import numpy as np

from msprof_py.arrays import NULL, Frame, distinct, group_by, match, pick
from msprof_py.calculators.layers.roles import letter_of
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common, serving
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_LEAST_AGREEMENT = 0.9


class GraphCalls(Calculator):
    """The n-th kernel of a graph's replay is the n-th launch of its capture.

    A replay is of the graph with as many launches, whose matmuls are where its own are, and whose batch size is the
    smallest that holds the step's requests.
    """

    reads = (
        *(serving.captured_launches, serving.serving_steps, analysed.task_steps),
        *(common.task_records, common.operators, common.span_kinds),
    )
    writes = (serving.graph_calls,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        if not (captured := view.columns(serving.captured_launches)).length:
            return
        captured["is_matmul"] = _is_matmul(view.lookup(common.span_kinds, captured.kind_id, "name").name)
        graphs = [captured.take(captured.graph == number) for number in distinct(captured.graph)]
        tasks = view.columns(common.task_records, "id", "span_id", "start_ns", "operator_id")
        tasks = tasks.take(np.lexsort((tasks.start_ns, tasks.span_id)))
        tasks["is_matmul"] = _is_matmul(view.lookup(common.operators, tasks.operator_id, "name").name)
        ranges, steps = view.columns(analysed.task_steps), view.columns(serving.serving_steps)
        step = pick(ranges.index_id, np.searchsorted(ranges.id, tasks.id).clip(max=ranges.length - 1))
        requests, launches = pick(steps.requests, match([steps.index_id], [step])), group_by(tasks.span_id)
        parts, unmatched = [], 0
        for first, size in zip(launches.first.tolist(), launches.sizes().tolist(), strict=True):
            if size > 1 and tasks.span_id[first] != NULL:
                own = tasks.take(slice(first, first + size))
                if graph := _graph_of(own, graphs, requests[first]):
                    calls = first + np.unique(graph.call, return_inverse=True)[1]
                    parts.append(Frame(id=own.id, call=calls, kind_id=graph.kind_id).take(graph.kind_id != NULL))
                unmatched += graph is None
        if parts:
            found = Frame.concatenate(parts)
            out.write(serving.graph_calls, **found.take(np.argsort(found.id)))
        message = "These replays fit no graph in capture_traces/, or several, so their kernels have no operators."
        out.inform("graph_not_matched", "captured_launches", unmatched, message)


def _is_matmul(names: np.ndarray) -> np.ndarray:
    return np.array([name is not None and letter_of(name) in "mg" for name in names.tolist()], bool)


def _graph_of(tasks: Frame, graphs: list[Frame], requests: int) -> Frame | None:
    fitting = [
        graph
        for graph in graphs
        if graph.length == tasks.length and (graph.batch_size[0] == NULL or graph.batch_size[0] >= requests)
        if (graph.is_matmul & tasks.is_matmul).sum() >= _LEAST_AGREEMENT * graph.is_matmul.sum()
    ]
    if requests == NULL and len({graph.batch_size[0] for graph in fitting}) > 1:
        return None
    return min(fitting, key=lambda graph: graph.batch_size[0], default=None)
