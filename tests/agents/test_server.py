"""The server, driven by the library's own client."""

import asyncio
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from msprof_py import analyses
from tests.support import CAPTURES, ROOT, copy_of


def with_client(folder, talk):
    async def run():
        server = StdioServerParameters(
            command=sys.executable,
            args=["-m", "msprof_py", "mcp"],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
        )
        async with Client(server) as client:
            return await talk(client)

    return asyncio.run(run())


def test_from_a_slow_trace_to_its_cause_and_a_prediction(tmp_path):
    trace = copy_of(CAPTURES / "loader/before.json.gz", tmp_path)
    progress = []

    async def note(done, total, words):
        progress.append((done, words))

    async def talk(client):
        async def ask(name, **arguments):
            result = await client.call_tool(name, {"target": trace.name, **arguments}, progress_callback=note)
            return result.is_error, json.loads(result.content[0].text)

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        return tools, await ask("advise"), await ask("whatif", no_host=True), await ask("query", sql="DROP TABLE help")

    tools, (_, advice), (_, prediction), (refused, error) = with_client(tmp_path, talk)
    assert {name for name, tool in tools.items() if tool.annotations.read_only_hint} == {
        *analyses.names(),
        "query",
        "tables",
    }
    assert "prometheus" not in tools["trend"].input_schema["properties"]
    finding = advice["jobs"][0]["findings"][0]
    assert finding["code"] == "data_loader" and finding["saving_ns"] == pytest.approx(17.2e6, rel=0.1)
    assert prediction["jobs"][0]["predicted_step_ns"] <= advice["jobs"][0]["step_ns"] - finding["saving_ns"]
    assert refused and error["error"]["code"] == "usage" and "read-only" in error["error"]["cause"]
    assert len(progress) > 3 and progress == sorted(progress) and progress[-1][1].startswith("Parsing")
    assert sorted(path.name for path in tmp_path.iterdir()) == [trace.name, f"{trace.name}.msprof-py.db"]
