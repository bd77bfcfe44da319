"""Rules on ranks that hold the others up."""

from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import Case, Claim, Finding, rule
from msprof_py.advisor.host import LAUNCH_BOUND
from msprof_py.advisor.instances import stretch_instance
from msprof_py.advisor.lateness import (
    ends_in_absent_ranks,
    faster_links,
    lacks_ranks,
    late_steps,
    mending,
    true_stragglers,
    turns,
)
from msprof_py.advisor.ops import EXPOSED
from msprof_py.advisor.remedies import host as remedies
from msprof_py.advisor.stalls import find_stalls, sporadic_in_words
from msprof_py.cluster.stragglers import Straggler
from msprof_py.results.across_ranks import slow_hosts, slow_links
from msprof_py.results.layout import step_delays
from msprof_py.results.steps import straggler_cost_ns
from msprof_py.units import counted, duration, rate, shortened
from msprof_py.vocabulary.ranks import RankList

_ROWS = 5
_CHECK_LINKS = {
    "ascend": "Check the link's ports, cables and error counters (hccn_tool for RDMA, npu-smi for HCCS).",
    "other": "Check the link's ports, cables and error counters.",
}


def _remedy(case: Case, rank: Straggler) -> str:
    tool = {"ascend": " (npu-smi info)", "cuda": " (nvidia-smi -q)", "rocm": " (rocm-smi)"}
    platform = "other" if case.brief else case.platform
    return {
        "kernels": f"Check the device's clock, temperature and power limit{tool.get(platform, '')}, and whether "
        "another process uses it. If the device is sound, compare the rank with a healthy one using `diff`: it may "
        "be given more work.",
        "idle": f"See what its host does meanwhile with `advise --ranks {rank.rank_id}`. Look for other load on its "
        "CPU cores, slow storage under its data loader, and logging or checkpoints that only this rank does.",
        "link": _CHECK_LINKS.get(platform, _CHECK_LINKS["other"]),
        "transfers": "Check the network of its machine, and whether its groups cross more machines than its peers' do.",
        "unknown": "Capture more steps, with the CPU's activity, and compare it with a healthy rank using `diff`.",
    }[rank.cause]


@rule(brief=True)
def straggler(case: Case) -> Iterator[Claim]:
    """One finding for them all, because where two ranks are slow, mending one of them gains nothing."""
    if not (ranks := true_stragglers(case)):
        return
    worst, ids = ranks[0], RankList.of(rank.rank_id for rank in ranks)
    where = f" on {shortened(worst.hostname)}" if worst.hostname else ""
    late, steps = late_steps(step_delays(case.job), worst.rank_id)
    when = f", in {late} of {steps} steps" if 0 < late < steps else ""
    cost = f"keeps its peers waiting {duration(worst.delay_ns / max(steps, 1))} {case.a_step}{when}"
    sentences = [f"Rank {worst.rank_id}{where} is a straggler: it {cost}.", worst.reason]
    if len(ranks) > 1:
        sentences[0] = f"{ids.in_words().capitalize()} are stragglers. The worst, rank {worst.rank_id}{where}, {cost}."
    if worst.held_up:
        sentences.append(f"Late only from waiting for it: ranks {shortened(worst.held_up)}.")
    sentences += [
        f"Host {shortened(host.hostname)} has {len(host.stragglers)} of its {host.ranks} ranks among the stragglers: "
        f"{RankList.of(host.stragglers).in_words()}."
        for host in slow_hosts(case.job, ranks)[:2]
        if host.hostname and len(host.stragglers) > 1 and host.ranks < len(case.job.ranks)
    ]
    if steps == 1 and case.job.step and case.job.step.marked:
        sentences.append("One step cannot show whether the same rank is late every time.")
    if lacks_ranks(case) and worst.cause in ("idle", "unknown"):
        sentences.append("It may itself be waiting, in a way that was not recorded, for a rank that was not captured.")
    rows = [{"rank": r.rank_id, "host": r.hostname, "cause": r.cause, "delay_ns": r.delay_ns} for r in ranks[:_ROWS]]
    fix = mending(case, ranks)
    # The replay gives the median step, which a rank that is late in only a few steps does not lengthen.
    is_rare, is_chosen = 0 < 2 * late <= steps, any(rank.rank_id in ids for rank in case.job.ranks)
    saving_ns = case.gain(*fix) if fix else None
    is_fused = any(note.code == "fused_communication" for note in case.warnings)  # the replay keeps such waits
    if (is_rare and fix) or not is_chosen or is_fused:
        saving_ns = int(straggler_cost_ns(case.job, [rank.rank_id for rank in ranks]).cost_ns.mean())
    if saving_ns and worst.delay_ns / max(steps, 1) > 1.25 * saving_ns:
        sentences.append("The saving is less than that waiting, much of which lies behind the peers' own work.")
    if saving_ns is not None and fix and ends_in_absent_ranks(case, *fix):
        saving_ns = None
        sentences.append("The gain cannot be told without the absent ranks, for which its peers wait as well.")
    finding = Finding(
        "straggler",
        " ".join(sentences),
        _remedy(case, worst),
        saving_ns,
        severity="problem",
        ranks=sorted(rank.rank_id for rank in ranks),
        evidence={"stragglers": rows} if len(ranks) > 1 else {"cause": worst.cause, "delay_ns": worst.delay_ns},
        section="ranks",
        mean_step_ns=case.job.step.mean_ns if is_rare and case.job.step else None,
    )
    yield Claim(finding, fix=tuple(fix))


@rule(brief=True)
def scattered_pauses(case: Case) -> Iterator[Claim]:
    """Each pause stops the whole job, so pauses in different steps add up where simultaneous ones would not."""
    delays = step_delays(case.job)
    delays = delays.take(~np.isin(delays.rank_id, [rank.rank_id for rank in true_stragglers(case)]))
    if not (pauses := turns(delays, "idle")).length:
        return
    steps, ranks = len(set(delays.step.tolist())), RankList.of(pauses.rank_id.tolist())
    length = duration(float(np.median(pauses.idle_ns)))
    finding = Finding(
        "scattered_pauses",
        f"In {pauses.length} of {steps} steps, one rank's device stands idle about {length} longer than its peers', "
        f"and they wait for it. It is not always the same one: {ranks.in_words()} take turns. ",
        case.remedy(remedies.COLLECT_TOGETHER, rank=pauses.rank_id[0], step=pauses.index_id[0]),
        int(pauses.cost_ns.sum() / steps),
        ranks=sorted(set(pauses.rank_id.tolist())),
        evidence={
            "pauses": [
                {"step": row.index_id, "rank": row.rank_id, "extra_idle_ns": row.idle_ns}
                for row in pauses.take(slice(_ROWS)).rows()
            ]
        },
        section="ranks",
    )
    for found in find_stalls(case) if case.can_replay and case.replay.has_host else ():
        fix = found.removed(case.replay)
        if found.kind == "sporadic" and (saving_ns := case.gain(*fix) or 0) > pauses.cost_ns.sum() / steps / 2:
            finding.text, finding.saving_ns = finding.text + sporadic_in_words(case, found), saving_ns
            finding.remedy, finding.instance = case.remedy(remedies.BIND_CORES), stretch_instance(case, found.stretches)
            yield Claim(finding, stretches=found.stretches, fix=fix, part_of=LAUNCH_BOUND)
            return
    finding.text += "Python's garbage collection does this, and so does a data loader that now and then falls behind."
    yield Claim(finding)


@rule(brief=True)
def slow_link(case: Case) -> Iterator[Claim]:
    """The slow links that the finding on stragglers has not named."""
    if not (links := list(slow_links(case.job))):
        return
    named = {rank.rank_id for rank in true_stragglers(case) if rank.cause == "link"}
    if not (links := [link for link in links if link.src_rank not in named]):
        return
    worst, fix = links[0], faster_links(case, links)
    peer = "a rank that was not captured" if worst.dst_rank is None else f"rank {worst.dst_rank}"
    senders = sorted({link.src_rank for link in links})
    more = f" In all, {counted(len(links), 'link')} are slow, from {RankList.of(senders).in_words()}." * (
        len(links) > 1
    )
    finding = Finding(
        "slow_link",
        f"The {worst.transport} link from rank {worst.src_rank} to {peer} moves {rate(worst.bandwidth_gbps)}, "
        f"where links of its kind move {rate(worst.typical_gbps)}.{more}",
        _CHECK_LINKS["ascend"],
        case.gain(*fix) if fix else None,
        severity="problem",
        ranks=senders,
        section="slow-links",
    )
    yield Claim(finding, fix=tuple(fix), part_of=EXPOSED)
