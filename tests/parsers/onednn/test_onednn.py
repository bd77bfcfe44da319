import codecs
import gzip
import json
import random
import re

import pytest

import msprof_py
from msprof_py import NotAProfileError, ProfileError
from msprof_py.parsers.onednn import lines
from msprof_py.parsers.text_stream import open_text
from tests.parsers.chrome.traces import BASE_NS, parsed
from tests.support import CORPUS, contents, diagnostics, needs_corpus, rows

CONVOLUTION = (
    "cpu,convolution,jit:avx2,forward_training,src_f32::blocked:abcd:f0,attr-scratchpad:user ,alg:direct,mb8_ic3"
)
REORDER = "cpu,reorder,jit:uni,undef,src_f32::blocked:ab:f0 dst_f32::blocked:ba:f0,,,16x3"
GRAPH = "cpu,100002,matmul_post_ops,mm;relu,,in0_f32:0,fpm:strict,scratchpad:8,matmul_t,dnnl_backend"
LOG = (
    "step 0, starting\n"
    "onednn_verbose,v1,info,oneDNN v3.6.1 (commit N/A)\n"
    f"onednn_verbose,v1,primitive,create:dispatch,convolution,{CONVOLUTION},unsupported, really,src/a.cpp:12\n"
    f"onednn_verbose,v1,primitive,create:cache_miss,{CONVOLUTION},2\n"
    "onednn_verbose,v1,primitive,exec:check,primitive,unused argument (80),src/b.cpp:136\n"
    f"[rank0]: loss=0.1onednn_verbose,v1,primitive,exec,{REORDER},1e+00\n"
    f"onednn_verbose,v1,primitive,exec,{CONVOLUTION},3.000001\n"
)
SPANS = "SELECT name, start_ns, end_ns, layer_sequence_index FROM spans ORDER BY id"


def message(database, code):
    return rows(database, "SELECT message FROM diagnostics WHERE code = ?", code)[0][0]


def read(path):
    with open_text(path) as stream:
        reader = lines.LogReader(stream)
        records = [record for block in reader.blocks() for record in block]
    return [(reader.calls[code].fields["primitive"], duration) for code, _, duration in records], reader


@needs_corpus
def test_totals_of_real_logs(tmp_path):
    table = re.findall(r"^\| (\S+/\S+) \| (\d+) \| ([\d.]+) \|$", (CORPUS / "README.md").read_text(), re.MULTILINE)
    assert len(table) == 10
    for name, count, milliseconds in table:
        database = msprof_py.parse(CORPUS / "onednn" / name, tmp_path / "log.db", force=True).database
        total = pytest.approx(float(milliseconds) * 10**6, abs=int(count) / 2)  # each line is rounded to 1 ns
        assert rows(database, "SELECT count(*), sum(duration_ns) FROM spans WHERE kind = 'exec'") == [
            (int(count), total)
        ]
        assert rows(database, "SELECT compute_ns FROM run_breakdown") == [(total,)]
        assert rows(database, "SELECT code FROM diagnostics WHERE severity = 'warning'") == []


@pytest.mark.parametrize(
    ("line", "start_ns"),
    [
        ("mkldnn_verbose,exec,convolution,jit:avx2,forward_training,fsrc:nchw,alg:direct,mb8_ic3", 0),
        (
            "mkldnn_verbose,exec,cpu,convolution,jit:avx2,forward_training,src_f32::blocked:abcd:f0,alg:direct,mb8_ic3",
            0,
        ),
        (f"dnnl_verbose,exec,{CONVOLUTION}", 0),
        (f"dnnl_verbose,1700000000000.000001,exec,{CONVOLUTION}", BASE_NS + 1),
        (f"onednn_verbose,1700000000000.5,primitive,exec,{CONVOLUTION}", BASE_NS + 500_000),
        (f"onednn_verbose,v1,86400000.250000,primitive,exec:external,{CONVOLUTION}", 86_400_000_250_000),
    ],
)
def test_every_generation(tmp_path, line, start_ns):
    [(*span, attributes)] = rows(
        parsed(tmp_path, f"{line},0.5\n"), "SELECT name, item, shape, start_ns, duration_ns, attributes FROM spans"
    )
    assert span == ["convolution", "jit:avx2", "mb8_ic3", start_ns, 500_000]
    facts = json.loads(attributes)
    assert (facts["engine"], facts["prop_kind"], facts["auxiliary"]) == ("cpu", "forward_training", "alg:direct")
    assert facts["formats"] in line.split(",") and "src" in facts["formats"]


def test_lines_are_laid_end_to_end_and_another_log_can_follow(tmp_path):
    database = parsed(tmp_path, LOG, start_time=1000)
    assert rows(database, SPANS) == [
        ("create convolution", 1000, 2_001_000, None),
        ("reorder", 2_001_000, 3_001_000, 0),
        ("convolution", 3_001_000, 6_001_001, 1),
    ]
    assert rows(database, "SELECT compute_ns FROM run_breakdown") == [(4_000_001,)]
    assert rows(database, "SELECT producer, end_ns FROM capture") == [("oneDNN v3.6.1", 6_001_001)]
    assert "1.00 ms, 25.0%" in message(database, "reorder_share") and "2.00 ms" in message(database, "create_time")
    assert diagnostics(database)["untimed_line"] == 2
    end = re.search(r"--start-time (\d+)", message(database, "laid_end_to_end"))[1]
    assert rows(parsed(tmp_path, LOG, "next.log", start_time=end), "SELECT min(start_ns) FROM spans") == [(6_001_001,)]


def test_a_line_that_encloses_others_counts_once(tmp_path):
    log = [
        *(f"primitive,create_nested:cache_miss,{REORDER},1", f"primitive,create:cache_miss,{CONVOLUTION},2"),
        *(f"primitive,exec,{REORDER},5", f"primitive,exec,{REORDER},1", f"primitive,exec,{CONVOLUTION},2"),
        *(f"graph,exec,{GRAPH},4", f"graph,exec,{GRAPH},7"),
    ]
    database = parsed(tmp_path, "".join(f"onednn_verbose,{line}\n" for line in log))
    assert rows(database, "SELECT start_ns / 1000000, parent_id FROM spans ORDER BY id") == [
        *((0, 2), (0, None), (2, None), (7, 6), (8, 6), (7, None), (11, None))
    ]
    assert rows(database, "SELECT compute_ns FROM run_breakdown") == [(15_000_000,)]


def test_ways_of_saving_give_one_result(tmp_path):
    text = LOG.encode()
    variants = [codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"), gzip.compress(text), b"\xff=>" * 10**6 + text]
    first, *others = ({**contents(parsed(tmp_path, content)), "provenance": None} for content in (text, *variants))
    assert others == [first] * len(variants)


@pytest.mark.parametrize("block_bytes", [1, 7, 100])
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", block_bytes)
    (tmp_path / "log").write_text(LOG)
    assert read(tmp_path / "log")[0] == [("convolution", 2_000_000), ("reorder", 1_000_000), ("convolution", 3_000_001)]


def test_a_cut_at_any_byte_gives_no_wrong_time_in_silence(tmp_path):
    last = LOG.rindex("onednn_verbose,")
    for size in range(last + len("onednn_verbose,"), len(LOG)):
        (tmp_path / "log").write_text(LOG[:size])
        records, reader = read(tmp_path / "log")
        is_in_time = size > LOG.rindex(",") + 1
        assert (len(records), reader.is_cut, reader.open_line_at) == (
            (3, False, last) if is_in_time else (2, True, None)
        )
    assert rows(parsed(tmp_path, LOG[:-20]), "SELECT partial FROM capture") == [(1,)]


def test_garbled_lines_are_counted_and_the_rest_is_kept(tmp_path):
    line = f"dnnl_verbose,exec,{REORDER},1"
    database = parsed(tmp_path, f"{line}{line}\n{line[:30]}{chr(0) * 600}{line[30:]}\n{line[:-1]}nan\n{line}\n")
    assert rows(database, "SELECT count(*) FROM spans") == [(2,)]
    assert {"unreadable_line": 3, "zeroed_bytes": 600}.items() <= diagnostics(database).items()


def test_mutations_end_in_a_result(tmp_path, monkeypatch):
    monkeypatch.setenv("MSPROF_PY_DEBUG", "1")
    generator = random.Random(3)
    for _ in range(25):
        data = bytearray(LOG.encode())
        for at in generator.sample(range(len(data)), 2):
            data[at : at + 1] = generator.choice([b",", b"\n", b"9" * 30, b"\xff", b"-", b""])
        assert rows(parsed(tmp_path, bytes(data)), "SELECT count(*) FROM spans")[0][0] >= 1


def test_refusals(tmp_path):
    with pytest.raises(ProfileError, match="longer than the limit of 1 MiB"):
        parsed(tmp_path, LOG + "dnnl_verbose,exec," + "x" * 2**23)
    for content in ("export ONEDNN_VERBOSE=1; grep onednn_verbose, log\n", "\x7fELF\0" + " " * 600 + LOG):
        with pytest.raises(NotAProfileError):
            parsed(tmp_path, content)
