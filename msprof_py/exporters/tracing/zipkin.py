"""Zipkin's JSON, version 2, to a file or over HTTP."""

from collections.abc import Iterator
from pathlib import Path

from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.exporter.zipkin.json.v2 import JsonV2Encoder
from opentelemetry.exporter.zipkin.node_endpoint import NodeEndpoint

from msprof_py.exporters.options import ExportOptions
from msprof_py.exporters.tracing.delivery import full_url, send
from msprof_py.exporters.tracing.spans import Trace
from msprof_py.store.files import replacing

_WHOLE_TAGS = 0
"""As a limit on the length of tags, this means none. The encoder's own, 128, would cut shapes."""


def export(database: Path, output: Path | None, options: ExportOptions) -> list[Path]:
    url = None if options.endpoint is None else full_url(options.endpoint, "/api/v2/spans")
    trace = Trace(database, options.level)
    if output:
        with replacing(output) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(_as_json(trace))
    if url:
        send(
            trace, url, lambda session: ZipkinExporter(endpoint=url, max_tag_value_length=_WHOLE_TAGS, session=session)
        )
    return [output] if output else []


def _as_json(trace: Trace) -> Iterator[str]:
    encoder, node = JsonV2Encoder(_WHOLE_TAGS), NodeEndpoint()
    node.service_name = trace.resource.attributes["service.name"]
    yield "["
    for index, batch in enumerate(trace.batches()):
        yield ",\n" * (index > 0) + encoder.serialize(batch, node)[1:-1]  # type: ignore[arg-type]
    yield "]\n"
