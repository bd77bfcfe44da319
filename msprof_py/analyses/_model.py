"""The model in a few sentences, for `layers` and for `summary`."""

from collections import Counter

from msprof_py.results.model_time import StageTime
from msprof_py.units import counted, percent

_WORTH_NAMING = 0.01


def model_sentences(stage: StageTime) -> list[str]:
    model = stage.model
    passes = [f"{part.model_pass} {percent(part.share)}" for part in stage.passes if part.share >= _WORTH_NAMING]
    by_pass = f"By pass: {', '.join(passes)}."
    if not model.layers:
        if stage.passes[0].model_pass == "other":
            return ["Nothing in the capture shows a model's passes or layers. Capture the CPU's activity too."]
        return ["No layers were found: those are known by their attention kernels, or by their modules.", by_pass]
    facts = [
        counted(model.layers, "layer") + (f" in {model.networks} networks" if model.networks > 1 else ""),
        model.hidden_size and f"hidden size {model.hidden_size:,}",
        model.heads and f"{model.heads} heads",
        model.experts and f"{model.experts} experts",
        model.vocabulary and f"vocabulary {model.vocabulary:,}",
        (model.micro_batches or 0) > 1 and f"{model.micro_batches} micro-batches",
        model.tokens and f"{model.tokens:,} tokens a step",
        model.tokens_per_second and f"{model.tokens_per_second:,.0f} tokens a second",
    ]
    shares = Counter[str]()
    for part in stage.blocks:
        if part.block and part.block != "other":
            shares[part.block] += part.total_ns
    blocks = [
        f"{name} {percent(ns, stage.total_ns)}"
        for name, ns in shares.most_common()
        if ns >= _WORTH_NAMING * stage.total_ns
    ]
    about = f"On a rank: {', '.join(fact for fact in facts if fact)}."
    return [about, by_pass, f"By block: {', '.join(blocks)}."]
