"""Communication ops, described by their kernels and by the host calls around their launches."""

from collections import defaultdict

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, neighbours, pick
from msprof_py.parsers.chrome.dialect import Collective, Columns, Span, Task
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.parsers.chrome.spans import enclosing, outermost
from msprof_py.store.schema import common, traces
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.kernel_names import op_type_in

_OP_COLUMNS = ("form", "sequence", "start_ns", "end_ns", "span_id", "link")
_CONTEXT = ("operator", "annotation", "batch")
_BATCHED = "coalesced"
_DIRECTIONS = ("send", "recv")


class CollectiveCalls:
    """The host calls that start collectives on a device: operators, and the back end's annotations inside them."""

    def __init__(self, marks: Frame, meanings: Meanings) -> None:
        self._meanings = meanings
        on_host = meanings.mask(Span, lambda span: span.kind["category"] == "communication")[marks.form]
        is_operator = meanings.mask(Span, lambda span: span.kind["layer"] == "framework")[marks.form]
        self.hosted = marks.take(on_host)
        """Collectives that run on the host itself, as gloo's do."""
        self._operators, self._annotations = marks.take(~on_host & is_operator), marks.take(~on_host & ~is_operator)
        self.batches: list[tuple[int, ...]] = []
        """The forms of the calls that one launch served together."""

    def launched(self, events: Frame, operators: Frame) -> Mask:
        """Which events are kernels of unknown name that a collective launched itself, not through another operator."""
        calls = Frame.concatenate([Frame(self._operators), Frame(self._annotations)])
        is_own = np.zeros(events.length, bool)
        if calls.length:
            calls = outermost(calls)
            inner = operators.take(enclosing(calls, operators.thread_id, operators.start_ns) != NULL)
            is_own = self._meanings.mask(Task, lambda task: task.may_communicate)[events.form]
            is_own &= enclosing(calls, events.launch_thread, events.launch_ns) != NULL
            is_own &= enclosing(outermost(inner), events.launch_thread, events.launch_ns) == NULL
        return is_own

    def context(self, ops: Frame) -> Frame:
        """For each op, its sequence number, the forms of the calls around its launch, and its place in `batches`."""
        operator = enclosing(self._operators, ops.launch_thread, ops.launch_ns)
        annotation = enclosing(self._annotations, ops.launch_thread, ops.launch_ns)
        found = Frame(
            operator=pick(self._operators.form, operator), annotation=pick(self._annotations.form, annotation)
        )
        found["batch"], batch_sequence = self._batch(ops, operator, annotation)
        sequence = np.where(ops.sequence == NULL, pick(self._operators.sequence, operator), ops.sequence)
        return Frame(found, sequence=np.where(sequence == NULL, batch_sequence, sequence))

    def _batch(self, ops: Frame, operator: Ints, annotation: Ints) -> tuple[Ints, Ints]:
        """Inside `batch_isend_irecv` or a coalescing manager, each call is recorded and launches nothing. One launch
        follows for all of them, under `nccl:coalesced`."""
        is_wrapper = self._meanings.mask(Span, lambda span: (span.collective or {}).get("op_type") == _BATCHED)
        is_typed = self._meanings.mask(Span, lambda span: "op_type" in (span.collective or {})) & ~is_wrapper
        wrappers = self._annotations.take(is_wrapper[self._annotations.form])
        wrapper = enclosing(wrappers, ops.launch_thread, ops.launch_ns)
        # A wrapper closes a batch even if its kernel was lost, so that its calls do not go to the next kernel.
        closer = np.where(wrapper == NULL, wrappers.length + np.arange(ops.length), wrapper)
        threads = np.append(wrappers.thread_id, ops.launch_thread)
        times = np.append(wrappers.end_ns, np.where(wrapper == NULL, ops.launch_ns, NULL))
        described = pick(is_typed[self._operators.form], operator, False)
        described |= pick(is_typed[self._annotations.form], annotation, False) & (wrapper == NULL)
        is_exchange = self._meanings.mask(
            Task, lambda task: task.collective is not None and "sendrecv" in task.operator["name"].lower()
        )
        is_batched = ~described & ((wrapper != NULL) | is_exchange[ops.form])

        batch, sequence = np.full(len(times), NULL), np.full(len(times), NULL)
        codes: dict[tuple[int, ...], int] = {}
        for calls in (self._annotations, self._operators):  # operators say more, so they come last
            calls = calls.take(np.argsort(calls.start_ns, kind="stable"))
            _, closed_by = neighbours([threads], times, [calls.thread_id], calls.start_ns, side="left")
            is_member = is_typed[calls.form] & np.isin(closed_by, closer[is_batched])
            members = defaultdict(list)
            for row, form in zip(closed_by[is_member].tolist(), calls.form[is_member].tolist(), strict=True):
                members[row].append(form)
            batch[list(members)] = [codes.setdefault(tuple(forms), len(codes)) for forms in members.values()]
            sequence[closed_by[is_member]] = calls.sequence[is_member]
        self.batches = list(codes)
        return np.where(is_batched, batch[closer], NULL), np.where(is_batched, sequence[closer], NULL)


def write_ops(events: Frame, calls: CollectiveCalls, meanings: Meanings, out: Writer) -> Frame:
    is_op = meanings.mask(Collective) | meanings.mask(Task, lambda task: task.collective is not None)
    launched = events.take(is_op[events.form] | events.in_collective_call)
    hosted = Frame(calls.hosted, span_id=calls.hosted.id)
    hosted.update(dict.fromkeys(("link", *_CONTEXT), np.full(hosted.length, NULL)))
    ops = Frame.concatenate([Frame(launched.only(*_OP_COLUMNS), **calls.context(launched)), hosted])
    ops = ops.take(np.argsort(ops.start_ns, kind="stable"))

    groups = group_by(ops.form, *ops.only(*_CONTEXT).values())
    kinds, peers = [], []
    for op in ops.take(groups.first).rows():
        around = [meanings.roles[form].collective for form in (op.annotation, op.operator) if form != NULL]
        batch = _last_group(
            [meanings.roles[form].collective for form in calls.batches[op.batch]] if op.batch >= 0 else []
        )
        kinds.append(describe_op(meanings, op.form, around, batch))
        peers.append([_peer(call, meanings) for call in batch or kinds[-1:] if call.get("op_type") in _DIRECTIONS])
    described = {}
    for name in sorted({"device_id", "sequence", *(name for kind in kinds for name in kind)} - {"global_peer"}):
        is_integer = common.communication_ops.c[name].type.python_type is int
        values = np.array([kind.get(name, NULL if is_integer else None) for kind in kinds], object)
        described[name] = (values.astype(np.int64) if is_integer else values)[groups.of_row]
    described["sequence"] = np.where(ops.sequence == NULL, described["sequence"], ops.sequence)
    ids = out.write(common.communication_ops, **described, **ops.only("start_ns", "end_ns", "span_id"))
    _write_peers(ids, groups.of_row, peers, out)
    return Frame(ops, id=ids, device_id=described["device_id"])


def describe_op(meanings: Meanings, form: int, around: list[Columns], batch: list[Columns]) -> Columns:
    """Each source of facts overrides those before it: the calls around the launch, the batch, the kernel's own args."""
    role, name = meanings.roles[form], meanings.forms[form].name
    own = role.columns if isinstance(role, Collective) else role.collective or meanings.dialect.default_group(form)
    columns = {"device_id": getattr(role, "device_id", common.HOST_DEVICE), "name": name}
    is_wrapped = own.get("op_type") in (None, _BATCHED)
    for source in (own, *around, _combined(batch)) if is_wrapped else (*around, own):
        columns |= {key: value for key, value in source.items() if value not in (None, NULL, _BATCHED)}
    named = columns.pop("named_type", None) or (op_type_in(name) if isinstance(role, Task) else None)
    return {"op_type": named} | columns


def _last_group(batch: list[Columns]) -> list[Columns]:
    """A batch belongs to one group. Calls of other groups before it launched no kernel, as in a group of one."""
    return [call for call in batch if call.get("group_id") == batch[-1].get("group_id")]


def _combined(batch: list[Columns]) -> Columns:
    if not batch:
        return {}
    columns = {key: value for key, value in batch[0].items() if all(call.get(key) == value for call in batch)}
    for key in ("element_count", "bytes"):
        sizes = [call.get(key) or 0 for call in batch]
        columns[key] = min(sum(sizes), 2**62) if any(sizes) else None
    is_exchange = {call["op_type"] for call in batch} == set(_DIRECTIONS)
    return columns | {"op_type": "sendrecv"} if is_exchange else columns


def _peer(call: Columns, meanings: Meanings) -> tuple[str, int, int]:
    rank, place = call.get("global_peer", NULL), call.get("peer_rank", NULL)
    members = meanings.dialect.group_members().get(call.get("group_id") or "", ())
    rank = members[place] if rank == NULL and 0 <= place < len(members) else rank
    return call["op_type"], rank, call.get("bytes") or NULL


def _write_peers(op_id: Ints, kind: Ints, peers: list[list[tuple[str, int, int]]], out: Writer) -> None:
    """`peers` has a list for each kind of op."""
    counts = np.array([len(listed) for listed in peers], np.int64)
    if counts.any():
        op = np.repeat(np.arange(len(kind)), counts[kind])
        row = (np.cumsum(counts) - counts)[kind[op]] + np.arange(len(op)) - np.searchsorted(op, op)
        direction, rank_id, size = np.array([peer for listed in peers for peer in listed], object)[row].T
        out.write(traces.op_peers, op_id=op_id[op], direction=direction, rank_id=rank_id, bytes=size)
