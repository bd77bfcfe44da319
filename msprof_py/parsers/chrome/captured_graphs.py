"""The traces that vLLM and SGLang write while they capture their graphs. They say which operator each kernel is of."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Frame, find, pick
from msprof_py.stages import Parser
from msprof_py.store.cache import CacheWriter
from msprof_py.store.schema import common, serving
from msprof_py.store.view_model import CachedView
from msprof_py.store.writer import Writer

_SIZE_IN_NAME = re.compile(r"bs_(\d{1,6})")
_SIZE_OF_STEP = re.compile(r"\bbs=(\d{1,6})|_generation_(\d{1,6})")
_CAPTURE = re.compile(r"capture_(\d{1,6})")
_LAUNCH = re.compile(r"(?:cuda|hip|cu)\w*(?:LaunchKernel|Mem(?:cpy|set)\w*Async)")


def write_captured_graphs(
    files: list[Path], span_names: Iterable[str], parser_of: Callable[[Path], Parser], out: Writer
) -> None:
    """SGLang writes a file for each batch size. Only those are read that the run's steps are padded to."""
    sizes = {file: int(found[1]) for file in files if (found := _SIZE_IN_NAME.search(file.name))}
    asked = {int(found[1] or found[2]) for name in span_names if (found := _SIZE_OF_STEP.search(name))}
    needed = {min((size for size in sizes.values() if size >= each), default=None) for each in asked}
    graphs = 0
    for file in (file for file in files if file not in sizes or sizes[file] in needed or not asked):
        parser, cache = parser_of(file), CacheWriter(None)
        writer = Writer(cache.append, dict.fromkeys(parser.writes, 0))
        parser.parse(writer)
        for note in (note for note in writer.finish() if note.severity == "warning"):
            out.warn(note.code, note.source, note.amount, note.message)
        for table in (common.span_kinds, common.span_records):
            cache.chunks.setdefault(table.name, [])
        graphs += _write_graphs(CachedView(cache.chunks), graphs, out)


def _write_graphs(view: CachedView, first_number: int, out: Writer) -> int:
    kinds, spans = view.columns(common.span_kinds), view.columns(common.span_records)
    spans = Frame(spans, kind=find(kinds.id, spans.kind_id)).take(np.lexsort((-spans.end_ns, spans.start_ns)))

    def named(pattern: str | re.Pattern[str]) -> Frame:
        return spans.take(np.array([bool(re.match(pattern, name)) for name in kinds.name], bool)[spans.kind])

    operators = named(r"\w+::[\w.]+$")
    operators = operators.take(kinds.layer[operators.kind] == "framework")
    launches, marks, ends = named(_LAUNCH), named(_CAPTURE), named(r"\w+StreamEndCapture").start_ns
    begins = named(r"\w+StreamBeginCapture").start_ns[: len(ends)]
    for number, (begin, end) in enumerate(zip(begins.tolist(), ends.tolist(), strict=False), first_number):
        own = launches.take((launches.start_ns > begin) & (launches.start_ns < end))
        call = _innermost(operators, own.start_ns)
        mark = pick(marks.kind, _innermost(marks, np.array([begin])))[0]
        size = _CAPTURE.match(kinds.name[mark]) if mark != NULL else None
        described = kinds.take(operators.kind[call[call != NULL]])
        kind_id = np.full(own.length, NULL)
        kind_id[call != NULL] = [out.intern(common.span_kinds, **_without_id(row)) for row in described.rows()]
        batch_size = int(size[1]) if size else None
        out.write(serving.captured_launches, graph=number, batch_size=batch_size, call=call, kind_id=kind_id)
    return len(begins)


def _without_id(row: object) -> dict[str, object]:
    return {name: value for name, value in vars(row).items() if name != "id" and value == value}


def _innermost(spans: Frame, times: np.ndarray) -> np.ndarray:
    """Of spans that are in the order of their starts."""
    rows = np.searchsorted(spans.start_ns, times, "right") - 1
    reach = np.maximum.accumulate(spans.end_ns)
    rows[pick(reach, rows) < times] = NULL
    while (has_ended := (rows != NULL) & (pick(spans.end_ns, rows) < times)).any():
        rows[has_ended] -= 1
    return rows
