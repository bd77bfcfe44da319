"""Rules on the single transfers inside HCCL's collectives, which profiler level 1 records."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msprof_py.advisor import MINOR_SHARE, Case, Claim, Finding, rule
from msprof_py.advisor.host import times
from msprof_py.advisor.ops import EXPOSED, Ops
from msprof_py.advisor.remedies import communication as remedies
from msprof_py.analysis.replay import Change
from msprof_py.arrays import NULL, Frame, Mask, encode, group_by, match
from msprof_py.arrays.intervals import covered
from msprof_py.results.communication import group_member, stalled_transfers, transfers
from msprof_py.units import counted, duration, rate, shortened
from msprof_py.vocabulary.findings import Severity
from msprof_py.vocabulary.ranks import RankList

_ALIGNMENT = 512
_SLOWER = 0.8
"""Transfers are called slow below this share of the speed of those that they are compared with."""
_MOST_RANKS_ASKED, _OPS_NAMED = 16, 5


class _Loss(NamedTuple):
    gbps: float
    usual_gbps: float
    fix: tuple[Change, ...]


@rule()
def slow_copies(case: Case) -> Iterator[Finding | Claim]:
    """SDMA copies between devices that are slower than others of their size, because of their size or their time."""
    ops = Ops.of(case)
    if not (copies := _copies(ops)).length:
        return
    is_unaligned = (copies.bytes > _ALIGNMENT) & (copies.bytes % _ALIGNMENT != 0)
    start = ops.laid_out(ops.rows.rank[copies.op], copies.start_ns)
    is_beside_compute = 2 * covered(ops.compute, start, start + copies.duration_ns) > copies.duration_ns
    affected = np.isin(np.arange(ops.rows.length), copies.op[is_unaligned])
    count = times(ops.per_step(1, affected), "collective")
    text = f"In {count} {case.a_step}, the pieces that are copied are no multiple of {_ALIGNMENT} bytes"
    remedy = f"Pad the tensors or buckets so that each rank's share is a multiple of {_ALIGNMENT} bytes."
    evidence = {"ops": [shortened(name) for name in list(dict.fromkeys(ops.rows.name[affected]))[:_OPS_NAMED]]}
    if loss := _loss(ops, copies, is_unaligned):
        if loss.gbps < _SLOWER * loss.usual_gbps:
            text += f". These move at {rate(loss.gbps)}, and aligned ones at {rate(loss.usual_gbps)}."
            saving_ns = case.gain(*loss.fix)
            finding = Finding("unaligned_messages", text, remedy, saving_ns, evidence=evidence, section="collectives")
            yield Claim(finding, fix=loss.fix, part_of=EXPOSED)
    elif affected.any():
        text += ", which can slow SDMA down. The capture has no aligned copies of that size to measure the loss by."
        is_large = ops.exposed_ns(affected) - ops.waiting_ns(affected) >= MINOR_SHARE * case.step_ns
        severity: Severity = "note" if is_large else "minor"
        yield Finding("unaligned_messages", text, remedy, None, severity, evidence=evidence, section="collectives")

    loss = _loss(ops, copies.take(~is_unaligned), is_beside_compute[~is_unaligned])
    if loss and loss.gbps < _SLOWER * loss.usual_gbps:
        finding = Finding(
            "bandwidth_contention",
            f"Copies between devices move at {rate(loss.gbps)} while a kernel runs beside them, and at "
            f"{rate(loss.usual_gbps)} otherwise. The two compete for the bandwidth of the device's memory.",
            "Time the job with this overlap switched off, or overlap these collectives with kernels that use less "
            "memory bandwidth.",
            case.gain(*loss.fix),
            section="collectives",
        )
        yield Claim(finding, fix=loss.fix, part_of=EXPOSED)


def _copies(ops: Ops) -> Frame:
    """`op` is the row of the op that each belongs to."""
    rows, parts = ops.rows, []
    for rank_id in np.unique(rows.rank[rows.has_tasks > 0])[:_MOST_RANKS_ASKED].tolist():
        found = transfers(ops.ranks[rank_id], rows.op_id[rows.rank == rank_id])
        found["op"] = match([rows.rank, rows.op_id], [np.full(found.length, rank_id), found.op_id])
        parts.append(found.take((found.op != NULL) & (found.transport != "RDMA") & (found.bytes > 0)))
    return Frame.concatenate(parts) if parts else Frame(op=np.empty(0, np.int64))


def _loss(ops: Ops, copies: Frame, is_suspect: Mask) -> _Loss | None:
    """Compares the suspects with the other copies of about their size on the same kind of link, if there are any."""
    alike = group_by(encode(copies.transport), np.log2(copies.bytes).round().astype(np.int64))
    usual_bytes, usual_ns = (alike.sum(copies[name] * ~is_suspect)[alike.of_row] for name in ("bytes", "duration_ns"))
    own = Frame(copies, usual_ns=copies.bytes * (usual_ns / np.maximum(usual_bytes, 1))).take(
        is_suspect & (usual_bytes > 0)
    )
    if 2 * own.duration_ns.sum() <= copies.duration_ns[is_suspect].sum():
        return None
    gbps, usual_gbps = (float(own.bytes.sum() / time.sum()) for time in (own.duration_ns, own.usual_ns))
    if gbps >= _SLOWER * usual_gbps:
        return _Loss(gbps, usual_gbps, ())
    lost = np.bincount(own.op, np.maximum(own.duration_ns - own.usual_ns, 0), ops.rows.length)
    share = lost / np.maximum(np.bincount(copies.op, copies.duration_ns, ops.rows.length), 1)
    return _Loss(gbps, usual_gbps, (ops.shortened(share > 0, share),))


@rule()
def retransmission(case: Case) -> Iterator[Finding]:
    """This looks at all the chosen steps, since a step that waits out a timeout is no typical one."""
    if stalls := stalled_transfers(case.job):
        worst, ranks = stalls[0], sorted({stall["rank"] for stall in stalls})
        peer = group_member(case.job, worst["group_id"], worst["dst_rank"])
        doubt = " With ranks missing, it may also have waited for one of those." * bool(case.job.missing_ranks)
        yield Finding(
            "retransmission",
            f"An RDMA transfer from rank {worst['rank']}{'' if peer is None else f' to rank {peer}'} took "
            f"{duration(worst['duration_ns'])}, in {shortened(worst['name'])}. That is as long as it takes to send a "
            f"lost packet again.{doubt}" + f" There are {len(stalls)} such transfers." * (len(stalls) > 1),
            case.remedy(remedies.LOSSLESS_QUEUE),
            severity="problem",
            ranks=ranks,
            evidence={"steps": sorted({stall["index_id"] for stall in stalls} - {None})},
            section="links",
        )
        return
    rows = Ops.of(case).rows
    if (is_retried := rows.retry > 0).any():
        ranks = sorted(set(rows.rank[is_retried].tolist()))
        yield Finding(
            "retransmission",
            f"HCCL marks {counted(int(is_retried.sum()), 'op')} of {RankList.of(ranks).in_words()} as retried.",
            "Look for link errors in those ranks' HCCL logs.",
            ranks=ranks,
            section="links",
        )
