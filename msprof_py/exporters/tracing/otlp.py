"""OTLP: protobuf over HTTP, or a file in OTLP's JSON or protobuf encoding."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import requests
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan

from msprof_py.exporters.options import ExportOptions
from msprof_py.exporters.tracing.delivery import full_url, send
from msprof_py.exporters.tracing.spans import Trace
from msprof_py.store.files import replacing

_PROTOBUF_SUFFIXES = (".pb", ".binpb")


def export(database: Path, output: Path | None, options: ExportOptions) -> list[Path]:
    url = None if options.endpoint is None else full_url(options.endpoint, "/v1/traces")
    trace = Trace(database, options.level)
    if output:
        with replacing(output) as draft, draft.open("wb") as file:
            file.writelines(_as_protobuf(trace) if output.suffix in _PROTOBUF_SUFFIXES else _as_json(trace))
    if url:
        send(trace, url, lambda session: OTLPSpanExporter(url, session=session), _rejections)
    return [output] if output else []


def _as_protobuf(trace: Trace) -> Iterator[bytes]:
    """Protobuf messages that are joined read as one, with their lists joined."""
    return (encode_spans(batch).SerializeToString() for batch in trace.batches())


def _as_json(trace: Trace) -> Iterator[bytes]:
    """One request on one line, which readers of JSON and of JSON Lines both take."""
    yield b'{"resourceSpans":['
    for index, batch in enumerate(trace.batches()):
        yield b"," * (index > 0) + msgspec.json.encode(_resource_spans(batch))
    yield b"]}\n"


def _resource_spans(batch: Sequence[ReadableSpan]) -> dict[str, Any]:
    """OTLP's JSON differs from protobuf's in that enums are numbers and ids are hex."""
    message: dict[str, Any] = MessageToDict(encode_spans(batch).resource_spans[0], use_integers_for_enums=True)
    for span in message["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64decode(span[key]).hex()
    return message


def _rejections(response: requests.Response) -> tuple[int, str]:
    try:
        outcome = ExportTraceServiceResponse.FromString(response.content).partial_success
    except DecodeError:  # some collectors answer with JSON or a word
        return 0, ""
    return max(outcome.rejected_spans, 0), f"{outcome.rejected_spans} spans were rejected. {outcome.error_message}"
