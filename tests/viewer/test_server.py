"""What the server answers, and whom."""

import os
import re
import shlex
import socket
from html import unescape
from urllib.parse import urlsplit

import pytest

import msprof_py
from msprof_py.units import duration
from msprof_py.viewer import pages
from tests.exporters.pages import write_job
from tests.support import run
from tests.viewer.serving import ask, fetch, serving


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving(write_job(tmp_path_factory.mktemp("job"))) as served:
        yield served


def words(html):
    return " ".join(unescape(re.sub("<[^>]+>", " ", html)).split())


def bars(address, rank, key):
    end = ask(address, "outline")["end"]
    return ask(address, "picture", start=0, end=end, bins=1000, tracks=[[rank, key, 1]])[f"{rank}/{key}"]["lanes"][0]


def test_every_request_needs_the_token_and_a_name_of_this_machine(address):
    root, token = address.split("?")
    for path, data in (("", None), ("summary", None), ("nothing", None), ("api/outline", b"{}"), ("api/sql", b"{}")):
        for query in ("", "?token=", "?token=%C3%A9", f"?{token[:-1]}"):
            assert fetch(root + path + query, data)[0] == 403
        assert fetch(f"{root}{path}?{token}", data, Host="example.org")[0] == 400
    status, headers, text = fetch(address, Host="localhost:9999")  # as through `ssh -L`
    assert (status, headers["Referrer-Policy"], headers["Set-Cookie"]) == (200, "no-referrer", None)
    assert "default-src 'none'" in text and "connect-src 'self'" in text


def test_it_listens_on_loopback_alone_and_a_taken_port_is_named(address, tmp_path):
    port = urlsplit(address).port
    with socket.socket() as other:
        other.bind(("127.0.0.2", port))  # refused if the server had taken every address
    assert f"cannot listen on port {port}" in run("view", tmp_path, "--port", port, status=2).stderr


def test_it_serves_no_file_and_its_sql_only_reads_and_is_limited(address, tmp_path):
    root, token = address.split("?")
    assert [fetch(f"{root}{name}?{token}")[0] for name in ("cluster.db", "..%2Fcluster.db", "diff")] == [404] * 3
    for sql in ("DELETE FROM ranks", f"ATTACH '{tmp_path}/new.db' AS other", f"VACUUM INTO '{tmp_path}/new.db'"):
        assert "read-only" in ask(address, "sql", sql=sql)["error"]
    assert not list(tmp_path.iterdir())
    endless = ask(address, "sql", sql="WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n")
    assert "first 1,000 rows" in endless and endless.count("<tr>") == 1001


def test_a_statement_is_stopped_at_its_time_limit(training_database, monkeypatch):
    monkeypatch.setattr(pages, "_MOST_SECONDS", 0.01)
    session = type("Session", (), {"database": training_database, "chosen_job": None})
    with pytest.raises(msprof_py.UsageError, match="time limit"):
        pages.answer(session, "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n")


def test_a_wrong_question_gets_a_sentence(address):
    assert "no rank 9" in ask(address, "tracks", rank=9)["error"]
    assert "bins" in ask(address, "picture", start=0, end=1, bins=10**9, tracks=[])["error"]
    assert "no track" in ask(address, "pick", rank=0, track="nothing", time=0)["error"]


def test_a_collective_names_the_rank_that_came_last(address):
    spot = {"rank": 0, "track": "group 0.0", "time": bars(address, 0, "group 0.0")["start"][1]}
    assert "Rank 2 came last, 500.00 us after the first." in words(ask(address, "why", **spot))


def test_halving_a_kernel_gains_only_on_the_slow_rank(address):
    for rank, predicted in ((0, "1.62 ms"), (2, "1.12 ms")):  # the others then take 1,000 us, and the all-reduce 100
        spot = {"rank": rank, "track": "stream 0.7", "time": bars(address, rank, "stream 0.7")["start"][2]}
        assert f"step 2 would take {predicted} instead of 1.62 ms" in words(
            ask(address, "what-if", spot=spot, factor=0.5)
        )


def test_a_range_has_the_figures_of_summary_for_that_window(address):
    text = words(ask(address, "why", rank=1, time=2_000_000, until=4_500_000))
    command = shlex.split(text[text.index("msprof-py summary") :].removesuffix(" Copy"))
    assert command[3:] == ["--ranks", "1", "--window", "2ms-4.5ms"]
    [job] = msprof_py.summary(command[2], ranks=1, window=command[-1]).jobs
    [time] = job.ranks
    # Steps of 1,620 us: 10 idle, 1,000 of compute, 600 of all-reduce and 10 idle.
    assert (time.compute_ns, time.exposed_communication_ns) == pytest.approx((1_630_000, 850_000), abs=10_000)
    assert f"compute {duration(time.compute_ns)}" in text and f"idle {duration(time.free_ns)}" in text
    assert job.detail.collectives[0].exposed_ns == time.exposed_communication_ns


def test_a_search_steps_through_every_hit_and_back(address):
    ask(address, "tracks", rank=1)
    spot, seen = {"rank": -1, "time": 0}, []
    while (hits := ask(address, "search", text="GEMM", after=spot))["spot"] not in seen:
        seen.append(spot := hits["spot"])
    assert len(seen) == hits["count"] == 6 * hits["ranks"] >= 18
    assert ask(address, "search", text="gemm", after=seen[1], backwards=True)["spot"] == seen[0]
    assert ask(address, "search", text="gemm", after=seen[0], backwards=True)["spot"] == seen[-1]


@pytest.mark.heavy
def test_a_parse_while_it_runs_is_picked_up_and_nothing_is_left_behind(tmp_path):
    trace, scratch = write_job(tmp_path / "run", world=1, steps=[1, 2]) / "trace0.json", tmp_path / "tmp"
    scratch.mkdir()
    with serving(trace, env=os.environ | {"TMPDIR": str(scratch)}) as address:
        assert len(bars(address, 0, "steps")["start"]) == 2
        write_job(trace.parent, world=1, steps=[1, 2, 3])
        msprof_py.parse(trace)
        assert len(bars(address, 0, "steps")["start"]) == 3 and 'data-generation="1"' in fetch(address)[2]
        assert "median of 3" in fetch(address.replace("/?", "/summary?"))[2]
    assert not list(scratch.iterdir())
