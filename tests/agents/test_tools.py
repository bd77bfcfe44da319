import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msprof_py.agents.call import answer
from msprof_py.agents.fitting import fitted
from msprof_py.agents.tools import all_tools


def ask(tool, /, **arguments):
    return json.loads(answer(tool, arguments).text)


@pytest.mark.parametrize("name", all_tools())
def test_every_argument_has_a_type_and_a_meaning(name):
    schema = all_tools()[name].schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["required"] and all(each["description"] for each in schema["properties"].values())


@pytest.mark.parametrize("steps", ["2-3", [2, 3], [2, None]])
@pytest.mark.parametrize("scale", [{"MatMul": 0.5}, ["MatMul=0.5"]])
def test_arguments_take_the_forms_that_python_does(training_database, steps, scale):
    [job] = ask("whatif", target=str(training_database), steps=steps, scale=scale)["jobs"]
    assert job["predicted_step_ns"] < job["step_ns"]


def test_a_wrong_call_is_told_what_is_right(tmp_path):
    assert "target, " in ask("summary", path="x")["error"]["cause"]
    assert "advise" in ask("advice")["error"]["cause"]
    assert ask("summary", target=str(tmp_path / "a: b"))["error"]["file"] == str(tmp_path / "a: b")


def test_tables_lead_to_the_views_that_matter(training_database):
    target = str(training_database)
    first = [row["name"] for row in ask("tables", target=target)["start_here"]]
    assert {"kernels", "layer_breakdown", "period_breakdown", "diagnostics"} <= set(first) and len(first) <= 16
    assert "duration_ns" in [row["column_name"] for row in ask("tables", target=target, name="kernels")["rows"]]
    assert "collectives" in [row["name"] for row in ask("tables", target=target, name="exposed")["rows"]]


def test_a_long_answer_says_what_it_lost(training_database):
    sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 9000) SELECT i FROM n"
    text = answer("query", {"target": str(training_database), "sql": sql}).text
    cut = json.loads(text)
    assert 28_000 < len(text) < 30_000 and len(cut["rows"]) + cut["cut"]["items_left_out"]["rows"] == 9000
    assert len(ask("query", target=str(training_database), sql=sql, max_characters=10**6)["rows"]) == 9000


values = st.recursive(
    st.integers() | st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 2000)),
    lambda inner: (
        st.builds(lambda each, times: [each] * times, inner, st.integers(0, 20))
        | st.dictionaries(st.text(max_size=5), inner)
    ),
    max_leaves=6,
)


@given(values)
def test_any_answer_fits_and_is_whole_unless_it_says_so(value):
    text = fitted({"value": value}, 2000)
    assert len(text) <= 2000 and ("cut" in json.loads(text) or json.loads(text) == {"value": value})
