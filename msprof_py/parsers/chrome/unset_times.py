"""Events with ts 0 in a trace that lies far from 0: the profiler failed to time them."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Mask
from msprof_py.parsers.chrome.dialect import Span, Task
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.parsers.chrome.times import LATEST_NS


class UnsetTimes:
    """Keeps them so that they are counted, and puts them where they change no figure."""

    def __init__(self, meanings: Meanings) -> None:
        is_whole = np.array([form.phase == "X" for form in meanings.forms], bool)
        plain_span = meanings.mask(Span, lambda span: span.step is None and span.collective is None)
        plain_task = meanings.mask(Task, lambda task: task.collective is None)
        self._is_plain = is_whole & (plain_span | plain_task)
        # Forms are of one kind if they are tasks of one device, or host spans.
        self._kind = np.where(plain_task | plain_span, meanings.field("device_id"), NULL - 1)
        self._first_ns = np.full(len(is_whole), LATEST_NS)
        self._events: list[Frame] = []

    def gather(self, events: Frame, is_timed: Mask) -> None:
        np.minimum.at(self._first_ns, events.form[is_timed], events.start_ns[is_timed])
        self._events.append(events.take(~is_timed & (events.start_ns <= 0) & self._is_plain[events.form]))

    def placed(self) -> Frame:
        events = Frame.concatenate(self._events)
        for kind in set(self._kind[events.form].tolist()):
            events.start_ns[self._kind[events.form] == kind] = self._first_ns[self._kind == kind].min()
        events.update(duration_ns=np.zeros(events.length, np.int64), link=np.full(events.length, NULL))
        return events.take(events.start_ns < LATEST_NS)
