"""Rules on ranks that hold the others up."""

from collections.abc import Iterator

from msprof_py.advisor import Case, Finding, rule
from msprof_py.results.across_ranks import slow_links, stragglers
from msprof_py.units import counted, duration, percent, shortened


@rule(brief=True)
def straggler(case: Case) -> Iterator[Finding]:
    for rank in stragglers(case.job)[:3]:
        where = f" on {shortened(rank.hostname)}" if rank.hostname else ""
        cost = f"{duration(rank.delay_ns)} ({percent(rank.share)} of the run)"
        text = f"Rank {rank.rank_id}{where} is a straggler: it kept its peers waiting {cost}. {rank.reason}"
        remedy = "Compare it with a healthy rank, with `diff`."
        yield Finding("straggler", text, remedy, severity="problem", ranks=[rank.rank_id], section="ranks")


@rule(brief=True)
def slow_link(case: Case) -> Iterator[Finding]:
    for link in (links := slow_links(case.job))[:1]:
        peer = "another rank" if link.dst_rank is None else f"rank {link.dst_rank}"
        speeds = f"{link.bandwidth_gbps:.1f} GB/s, against a typical {link.typical_gbps:.1f} GB/s"
        text = f"The {link.transport} link from rank {link.src_rank} to {peer} moves {speeds}."
        remedy = f"Check the {counted(len(links), 'slow link')}."
        yield Finding("slow_link", text, remedy, severity="problem", ranks=[link.src_rank], section="slow-links")
