"""Why work began when it did, and why the device stood idle, in words. The answers come from the replay's model."""

import re
from collections import Counter

import numpy as np

from msprof_py.advisor.causes import CAUSES
from msprof_py.analysis.replay import Replay
from msprof_py.analysis.replay.rank_model import Edge
from msprof_py.arrays import NULL, Array
from msprof_py.present.document import Block, Table, Text
from msprof_py.results.records import Member, Stall
from msprof_py.units import counted, duration, shortened, stable_name
from msprof_py.viewer.messages import Subject
from msprof_py.vocabulary.stack_frames import as_place, is_user_frame

_NO_SPAN = "(code with no span)"
_MOSTLY = 0.5
_CALLS_LISTED = 8
_NOTABLE_NS = 1000
_JUST_BEFORE_NS = 100_000


def waited_for(replay: Replay, task: int) -> str:
    """What a row of the replay's tasks waited for."""
    wait, tasks, last = replay.last_wait(task), replay.tasks, task
    while NULL < wait.task < last and tasks.category[wait.task] == "other":  # events only pass on another's end
        last, wait = wait.task, replay.last_wait(wait.task)
    if wait.kind == Edge.LAUNCH:
        since_ns = wait.since_ns + tasks.start_ns[task] - tasks.start_ns[last]
        launched = "it" if last == task else "an event before it"
        text = (
            f"the host, which launched {launched} {duration(since_ns) if since_ns > _NOTABLE_NS else 'just'} "
            "before it began"
        )
    elif wait.kind == Edge.JOIN:
        return "other ranks, it seems. No barrier is on record, but it began just when they had reached the same point."
    elif wait.task == NULL:
        return (
            "something that the capture does not show." if wait.gap_ns > _NOTABLE_NS else "what ran before this step."
        )
    else:
        [other] = tasks.take(np.array([wait.task])).rows()
        where = (
            "before it on its stream" if other.stream_id == tasks.stream_id[task] else f"on stream {other.stream_id}"
        )
        text = f"`{shortened((other.op_id != NULL and other.op_type) or other.name)}`, {where}"
        if tasks.span[task] != NULL and (ahead_ns := tasks.start_ns[task] - tasks.launch_ns[task]) > 0:
            text += f". The host had launched it {duration(ahead_ns)} earlier"
    unexplained = f" Nothing that was recorded explains {duration(wait.gap_ns)} of that wait."
    return f"{text}.{unexplained if wait.gap_ns > _NOTABLE_NS else ''}"


def idle_causes(replay: Replay, gap: Subject) -> list[Block | None]:
    """What the host did while the device stood idle within the gap."""
    if not replay.has_host:
        return [Text("The capture has no host calls, so it cannot tell why. Capture the CPU's activity too.")]
    spans, stretches = replay.spans, replay.stretches
    inside_ns = np.minimum(stretches.end_ns, gap.end_ns) - np.maximum(stretches.start_ns, gap.start_ns)
    idle_ns = np.minimum(stretches.idle_ns, inside_ns.clip(0)) * (stretches.rank == gap.rank_id)
    if idle_ns.sum() < (gap.end_ns - gap.start_ns) / 10:
        return []
    outside_ns, *own_ns = np.bincount(stretches.span + 1, idle_ns, spans.length + 1).tolist()
    by_name = Counter({_NO_SPAN: outside_ns})
    for row in np.flatnonzero(own_ns).tolist():
        by_name[_NO_SPAN if _is_step(spans.name[row]) else stable_name(spans.name[row])] += own_ns[row]
    calls = [call for call in by_name.most_common(_CALLS_LISTED) if call[1]]
    cause = _in_one_call(replay, replay.total(np.array(own_ns)), int(idle_ns.sum())) or _spread(*calls[0], by_name)
    lines = (Text(line, strong=True) for line in (_after_a_wait(replay, gap), cause) if line)
    return [*lines, Table.of({"the host was in": None, "for": duration}, calls)]


def _is_step(name: str) -> bool:
    return name.startswith("ProfilerStep")


def _after_a_wait(replay: Replay, gap: Subject) -> str:
    spans = replay.spans
    ends_here = (np.abs(spans.end_ns - gap.start_ns) <= _JUST_BEFORE_NS) & (spans.end_ns <= gap.end_ns)
    for row in np.flatnonzero((spans.rank == gap.rank_id) & (spans.blocked_ns > 0) & ends_here)[-1:].tolist():
        operators = [name for name in _callers(replay, row) if re.match(r"\w+::", name)]
        line = next((as_place(name) for name in _callers(replay, row) if ".py(" in name and is_user_frame(name)), None)
        return (
            f"The host had just waited {duration(spans.blocked_ns[row])} for the device, in "
            f"`{shortened([spans.name[row], *operators][-1])}`{f' at {line}' if line else ''}, so no work was queued."
        )
    return ""


def _callers(replay: Replay, row: int) -> list[str]:
    names = []
    while (row := replay.spans.parent[row]) != NULL:
        names.append(replay.spans.name[row])
    return names


def _in_one_call(replay: Replay, total_ns: Array, idle_ns: int) -> str:
    """A call that holds most of the idle time: one that the advisor knows, or else the outermost that is mostly
    idle."""
    spans = replay.spans
    lengths = spans.end_ns - spans.start_ns
    holding = [row for row in np.flatnonzero(total_ns > _MOSTLY * idle_ns).tolist() if not _is_step(spans.name[row])]
    holding.sort(key=lambda row: -lengths[row])
    for cause in CAUSES:
        for row in (row for row in holding if re.search(cause.pattern, spans.name[row])):
            name = f"`{shortened(spans.name[row])}`"
            text = cause.text.format(time=duration(total_ns[row]), calls=name)
            return f"{text}." if name in text else f"{text}, in {name}."
    for row in (row for row in holding if total_ns[row] > _MOSTLY * lengths[row]):
        return f"For {duration(total_ns[row])} of it, the host was in `{shortened(spans.name[row])}`."
    return ""


def _spread(longest: str, longest_ns: float, by_name: Counter[str]) -> str:
    if longest_ns < _MOSTLY * by_name.total():
        return (
            f"The host had not launched the next work yet. Its time went on {counted(len(+by_name), 'kind')} of call."
        )
    if longest == _NO_SPAN:
        return "The host was in code that has no span. To see which, capture Python stacks (with_stack=True)."
    return f"For {duration(longest_ns)} of it, the host was in `{shortened(longest)}`."


def arrivals(members: list[Member], size: int, stall: Stall | None) -> list[Block | None]:
    """A collective ends on all its members at once, so each waited for as long as its op exceeds the shortest."""
    is_whole = len(members) >= max(size, 2)
    lines = []
    if stall and not is_whole:
        lines.append(f"Its longest wait, {duration(stall.ns)}, was for member {stall.group_rank} of its group.")
    if len(members) < 2:
        unknown = "No other rank's part in it was captured and matched, so who came last cannot be told."
        return [*(Text(line, strong=True) for line in lines), Text(unknown)]
    last, among = members[0], "" if is_whole else f", of the {len(members):,} of {size:,} members that were captured"
    lines.append(
        f"Rank {last.rank_id} came last{among}, {duration(members[-1].duration_ns - last.duration_ns)} after the first."
    )
    rows = ((each.rank_id, each.hostname, each.duration_ns, each.duration_ns - last.duration_ns) for each in members)
    table = Table.of({"rank": str, "host": None, "takes": duration, "waited": duration}, rows)
    return [*(Text(line, strong=line is lines[0]) for line in lines), table]
