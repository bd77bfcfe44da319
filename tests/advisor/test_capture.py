import msprof_py
from msprof_py.store.schema import common
from tests.history.nights import decode, prefill, write_served
from tests.planted_run import at, planted_run
from tests.support import plant_ops


def findings(database, **selection):
    return {finding.code: finding for finding in msprof_py.advise(database, **selection).findings}


def test_warm_up_is_pointed_out_until_it_is_left_out(tmp_path):
    database = planted_run(tmp_path / "run.db", first_matmul=2450)
    warm_up = findings(database)["warm_up"]
    assert warm_up.text.startswith("Step 1 takes 3.0 times") and "--steps 2-" in warm_up.remedy
    assert "warm_up" not in findings(database, steps="2-")


def test_a_step_of_an_inference_engine_is_held_against_its_own_phase(tmp_path):
    steps = [prefill(), decode(), prefill(wait=10**6), decode(), prefill(60_000, tokens=12_000), prefill(), decode()]
    assert not {"warm_up", "slow_step"} & set(findings(write_served(tmp_path / "a.json", steps)))
    slow = findings(write_served(tmp_path / "b.json", [*steps, decode(6000)]))["slow_step"]
    assert slow.text == "Step 8 takes 3.0 times as long as a typical decode step (6.00 ms against 2.00 ms)."


def test_lost_data_and_unfinished_ops(tmp_path):
    def damage(out):
        out.warn("torn", "a.data", 3, "These records are torn.")
        out.warn("unread_output", "other.csv", 1, "This is of another capture.")
        out.inform("harmless", "b.data", 1, "Nothing follows from this.")
        out.write(common.unfinished_ops, device_id=0, name="hcom_send_1", launch_ns=at(9))

    found = findings(planted_run(tmp_path / "run.db", more=damage))
    assert found["lost_data"].text == "Some figures may be off. These records are torn (a.data: 3)."
    assert found["unfinished"].severity == "problem" and "hcom_send_1" in found["unfinished"].text


def test_collectives_on_the_host_do_not_skew_the_device(tmp_path):
    plain = planted_run(tmp_path / "a.db")
    mixed = planted_run(tmp_path / "b.db", more=lambda out: plant_ops(out, [(at(0), at(3000))], "barrier", -1))
    assert msprof_py.summary(mixed).jobs[0].step == msprof_py.summary(plain).jobs[0].step
    gains = [
        {code: finding.saving_ns for code, finding in findings(run).items() if finding.saving_ns}
        for run in (mixed, plain)
    ]
    assert gains[0] == gains[1]


def test_findings_come_largest_gain_first_and_are_the_same_everywhere(mended):
    trace = mended("loader", "before")
    advised = msprof_py.advise(trace).findings
    gains = [finding.saving_ns for finding in advised if finding.saving_ns is not None]
    assert gains == sorted(gains, reverse=True) == [finding.saving_ns for finding in advised[: len(gains)]]
    assert msprof_py.summary(trace).findings == advised
