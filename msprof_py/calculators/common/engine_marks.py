"""The annotations that inference engines put around each step."""

import re
from typing import NamedTuple

from msprof_py.arrays import NULL

PREFIXES = ("execute_", "step[", "prefill[", "decode[")
_COUNT = r"(\d{1,12})"
_VLLM = re.compile(
    rf"execute_(?:\d+_)?context_{_COUNT}\((?:sq)?{_COUNT}\w*\)_generation_{_COUNT}\((?:sq)?{_COUNT}\w*\)"
)
_SGLANG = re.compile(r"step\[(EXTEND|SPLIT_PREFILL|DECODE|TARGET_VERIFY|VERIFY|DLLM_EXTEND|MIXED)\b.*\]")
DRAFT = re.compile(r"step\[DRAFT(?P<follows>_EXTEND\w*)?\b.*\]")
"""In speculative decoding, a step's draft comes before its own annotation. Extending the draft model follows it."""
_ATOM = re.compile(r"(prefill|decode)\[bs=.*\]")
_FIELD = re.compile(rf"(\w+)={_COUNT}")


class Batch(NamedTuple):
    """Columns of `serving_steps`."""

    engine: str
    phase: str
    requests: int
    prefill_tokens: int
    decode_tokens: int


def batch_in(name: str) -> Batch | None:
    """What an annotation says about its step. None for any other span, such as one around the capture of a graph."""
    if found := _VLLM.fullmatch(name):
        prefills, prefill_tokens, decodes, decode_tokens = map(int, found.groups())
        phase = "mixed" if prefills and decodes else "prefill" if prefills else "decode"
        return Batch("vLLM", phase, prefills + decodes, prefill_tokens, decode_tokens) if prefills + decodes else None
    fields = {key: int(value) for key, value in _FIELD.findall(name)}
    requests = fields.get("bs", NULL)
    if found := _SGLANG.fullmatch(name):
        if found[1] == "MIXED":
            return Batch("SGLang", "mixed", requests, fields.get("c_sq", NULL), fields.get("g_sq", NULL))
        if found[1] in ("EXTEND", "SPLIT_PREFILL"):
            return Batch("SGLang", "prefill", requests, fields.get("c_sq", fields.get("toks", NULL)), 0)
        tokens = fields.get("toks", requests if found[1] == "DECODE" else NULL)  # verifying takes several a request
        return Batch("SGLang", "decode", requests, 0, fields.get("g_sq", tokens))
    if found := _ATOM.fullmatch(name):
        if found[1] == "prefill":
            return Batch("ATOM", "prefill", requests, fields.get("tok", NULL), 0)
        if fields.get("p"):  # it counts the requests of each phase, and only the sum of their tokens
            return Batch("ATOM", "mixed", requests, NULL, NULL)
        return Batch("ATOM", "decode", requests, 0, fields.get("tok", NULL))
    return None
