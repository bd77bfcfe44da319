"""What the rules on the host share: choosing its calls, and wording what they cost the device."""

from collections import Counter
from collections.abc import Iterator

from msprof_py.advisor.case import Case
from msprof_py.advisor.places import place_of
from msprof_py.analysis.replay import Change
from msprof_py.analysis.replay.columns import outermost
from msprof_py.arrays import Mask
from msprof_py.findings import Finding
from msprof_py.units import duration, listed, shortened, stable_name

LAUNCH_BOUND = "launch_bound"
"""The general finding on the host. It gets what the particular ones leave."""
NEGLIGIBLE_SHARE = 0.002


class HostCalls:
    """Some host spans of the replayed steps. The figures are means for one step of one rank. False if there is none."""

    def __init__(self, case: Case, chosen: Mask) -> None:
        replay, spans = case.replay, case.replay.spans
        self.mask = outermost(spans.parent, chosen)
        self.count = replay.per_step(self.mask)
        self.time_ns = replay.per_step(spans.end_ns - spans.start_ns, self.mask)
        self.idle_ns = replay.per_step(spans.idle_ns, replay.inside(self.mask)) if self.count else 0
        """How long the device stood idle while the host was in them."""
        self.names = Counter(map(stable_name, spans.name[self.mask]))

    @staticmethod
    def named(case: Case, pattern: str) -> "HostCalls":
        return HostCalls(case, case.replay.spans_named(pattern))

    def __bool__(self) -> bool:
        return self.count > 0

    def in_words(self) -> str:
        names = listed([shortened(name, 50) for name, _ in self.names.most_common()])
        return f"{times(self.count, 'call')} of {names}"


def times(count: float, noun: str) -> str:
    """A mean over steps need not be whole."""
    number = f"{count:,.0f}" if count >= 9.95 else f"{count:.2g}"
    if noun == "time" and number in ("1", "2"):
        return "once" if number == "1" else "twice"
    return f"{number} {noun}{'s' * (number != '1')}"


def stall(case: Case, code: str, calls: HostCalls, text: str, remedy: str, *fix: Change) -> Iterator[Finding]:
    """The finding for host calls that hold the device up. `text` is a sentence without its full stop."""
    saving_ns = None if case.is_one_shot else case.gain(*fix, part_of=LAUNCH_BOUND)
    if saving_ns is None or saving_ns < NEGLIGIBLE_SHARE * case.step_ns:
        return
    case.blamed_spans |= calls.mask
    evidence, idle = {"calls": calls.count, "host_time_ns": round(calls.time_ns)}, ""
    if calls.idle_ns > saving_ns / 10:
        evidence["device_idle_ns"] = round(calls.idle_ns)
        part = "all" if calls.idle_ns > 0.99 * calls.time_ns else duration(calls.idle_ns)
        idle = f", and the device stands idle for {part} of that"
    where = place_of(case, calls.mask)
    yield Finding(code, f"{text}{idle}.", remedy, saving_ns, where=where, evidence=evidence, section="host-spans")
