"""Matching each group's collectives across its ranks."""

from types import SimpleNamespace

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, split_by
from msprof_py.cluster import working
from msprof_py.cluster.alignment import align, disagree
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.writer import Writer

_MOST_MISMATCHES = 0.25
_COMPARED = ("position", "type", "size", "end_ns")


class Matching(JobStage):
    reads = (working.groups, working.group_facts, working.lanes, working.ops)
    writes = (working.op_matches, working.matched_lanes)

    def calculate(self, view: JobView, out: Writer) -> None:
        lanes = view.columns(working.lanes)
        groups = Frame(view.columns(working.groups) | view.columns(working.group_facts))
        lanes["rows"] = np.array(list(map(slice, lanes.first_op, lanes.first_op + lanes["count"])), object)
        matches, match_count = np.full(lanes["count"].sum(), NULL), 0
        is_matched, opening_op = np.zeros(lanes.length, bool), np.full(lanes.length, NULL)
        for own in split_by(lanes.group):
            [group] = groups.take(lanes.group[own[:1]]).rows()
            name = f"group {group.group_id}" if group.group_id else "no group"
            if not _can_be_matched(group, lanes["count"][own], name, out):
                continue
            present = _line_up(view, lanes.take(own), matches, name, out)
            numbers = np.append(np.where(present > 1, np.cumsum(present > 1) - 1 + match_count, NULL), NULL)
            for lane, rows in zip(own.tolist(), lanes["rows"][own], strict=True):
                if present[0] > 1 and (opening := np.flatnonzero(matches[rows] == 0)).size:
                    opening_op[lane] = rows.start + opening[0]
                matches[rows] = numbers[matches[rows]]
                unmatched = np.count_nonzero(matches[rows] == NULL)
                is_matched[lane] = unmatched < rows.stop - rows.start
                message = "These ops have no counterpart on another rank, so they say nothing of who was late."
                out.inform("unmatched_collective", name, unmatched, message)
            match_count += int(np.count_nonzero(present > 1))
        out.write(working.op_matches, match=matches)
        found = Frame(lanes.only("member", "group"), lane=np.arange(lanes.length), opening_op=opening_op)
        out.write(working.matched_lanes, **found.take(is_matched))


def _can_be_matched(group: SimpleNamespace, counts: Ints, name: str, out: Writer) -> bool:
    if len(counts) < 2:
        return False
    if group.is_guess:
        message = "These collectives name no group and the job has several, so they are left out of the matching."
        out.warn("collectives_without_group", name, counts.sum(), message)
        return False
    if 0 < group.stated_size < len(counts):
        message = f"{len(counts)} ranks claim a group of {group.stated_size}, so their collectives cannot be matched."
        out.warn("ambiguous_group", name, counts.sum(), message)
        return False
    message = "These collectives name no group, so they were matched across ranks by their order."
    out.inform("matched_by_order", name, 0 if group.group_id else counts.max(), message)
    return True


def _line_up(view: JobView, lanes: Frame, matches: Ints, name: str, out: Writer) -> Ints:
    """Put each op's row in the group's reference into `matches`, and return how many lanes have each such row."""
    by_number = bool(lanes.has_shared_numbers.all())
    reference = _reference(view, lanes, by_number)
    present = np.zeros(reference.length, np.int64)
    for own in lanes["rows"]:
        ops = view.rows(working.ops, own, *_COMPARED)
        if by_number:
            rows = find(reference.position, ops.position)
        else:
            ops.position[:] -= ops.position[0]
            rows = align(ops, reference)
        differs = disagree(ops, reference, rows)
        if np.count_nonzero(differs) > max(_MOST_MISMATCHES * np.count_nonzero(rows != NULL), 2):
            differs[:] = True  # the order is in doubt, so those that agree may do so by chance
        message = "These ops are left out: their types or sizes do not follow those of the group's other ranks."
        out.warn("collective_mismatch", name, np.count_nonzero(differs), message)
        message = "These captures begin at another op of the group than the others do, and were lined up with them."
        out.inform("capture_shifted", name, rows[0] != 0 and (rows != NULL).any(), message)
        rows[differs] = NULL
        present[rows[rows != NULL]] += 1
        matches[own] = rows
    return present


def _reference(view: JobView, lanes: Frame, by_number: bool) -> Frame:
    """The longest lane and, where numbers are shared, the collectives that only other lanes have."""
    reference = view.rows(working.ops, lanes["rows"][np.argmax(lanes["count"])], *_COMPARED)
    if not by_number:
        reference.position[:] -= reference.position[0]
    for own in lanes["rows"] if by_number else ():
        ops = view.rows(working.ops, own, *_COMPARED)
        if (is_new := find(reference.position, ops.position) == NULL).any():
            reference = Frame.concatenate([reference, ops.take(is_new)])
            reference = reference.take(np.argsort(reference.position))
    return reference
