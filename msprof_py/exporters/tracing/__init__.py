"""Spans for tracing back ends, through OpenTelemetry's own encoders and exporters."""

from msprof_py.vocabulary.errors import UsageError

try:
    import opentelemetry.exporter.otlp.proto.http
    import opentelemetry.exporter.zipkin.json
    import opentelemetry.sdk.trace  # noqa: F401
except ImportError as error:
    raise UsageError(
        f"the formats otlp and zipkin need OpenTelemetry ({error}). In a clone, run: pip install '.[tracing]'"
    ) from error
