"""The order in which the rules run. A rule sees what those before it claimed, so a particular cause comes first."""

from importlib import import_module
from pkgutil import iter_modules

from msprof_py.advisor import rules
from msprof_py.advisor.registry import RULES, Check
from msprof_py.advisor.rules import (
    capture,
    communication,
    communication_transfers,
    cores,
    fusion,
    hardware,
    host_launching,
    host_stalls,
    host_waits,
    matmuls,
    memory,
    model,
    ranks,
    ranks_absent,
    ranks_balance,
    serving,
    settings,
    slow_steps,
)

PARTICULAR: tuple[Check, ...] = (
    # Whether the capture can be trusted.
    capture.lost_data,
    capture.left_out,
    capture.unfinished,
    capture.mostly_set_up,
    capture.heaviest_on_the_host,
    # Ranks that wait for each other. The bubble comes last, since any of the others lengthens it.
    ranks.straggler,
    ranks.scattered_pauses,
    ranks.slow_link,
    ranks_absent.absent_ranks,
    ranks_balance.uneven_stages,
    ranks_balance.uneven_experts,
    ranks_balance.uneven_batches,
    ranks_balance.pipeline_bubbles,
    # Steps that take longer than the others.
    slow_steps.rare_stalls,
    slow_steps.unusual_steps,
    # Communication with a known cause.
    communication.accumulation_syncs,
    communication.gradient_buckets,
    communication.small_messages,
    communication_transfers.slow_copies,
    communication_transfers.retransmission,
    # Host work with a known cause.
    host_launching.unfused_optimizer,
    host_launching.data_parallel_in_one_process,
    host_stalls.known_stalls,
    host_stalls.compile_and_execute,
    host_stalls.looping_operators,
    # Any other host work that keeps the device waiting, with the copies and the waits in it.
    host_stalls.other_stalls,
    # Waits for the device. They follow the host's work, because a host that did not wait would hide that work too.
    host_waits.blocking_copies,
    host_waits.copies_to_the_host,
    host_waits.host_sync,
    host_waits.synchronized_batch_norm,
    host_stalls.python_loops,
    # Kernels: first how the model is written, then kernels that need not run, then how the rest use the chip.
    cores.kernel_cores,
    model.recomputation,
    matmuls.unfused_attention,
    matmuls.full_precision,
    matmuls.unaligned_shapes,
    matmuls.unaligned_kernels,
    model.unfused_loss,
    fusion.unfused_operators,
    fusion.fusible_kernels,
    fusion.layout_conversions,
    fusion.type_conversions,
    fusion.tensor_copies,
    hardware.ai_cpu,
    hardware.scalar_bound,
    hardware.idle_cores,
    hardware.low_frequency,
    hardware.slow_products,
    hardware.idle_pipes,
    hardware.memory_bound,
    hardware.unseen_kernels,
    hardware.dynamic_shapes,
    # Serving.
    serving.eager_decode,
    serving.decode_bound,
    # Memory.
    memory.memory,
)
GENERAL: tuple[Check, ...] = (
    # These get only the time that the particular rules leave.
    communication.exposed_communication,
    model.heavy_operator,
    host_launching.launch_bound,
    host_launching.tiny_kernels,
    host_launching.unexplained_idle,
    # A variable that is at its default is named only beside a finding that it would cure.
    settings.harmful_environment,
)


def unlisted() -> list[Check]:
    """The rules that users have added to `rules/`, by name. They run between the particular and the general ones."""
    for module in iter_modules(rules.__path__):
        import_module(f"{rules.__name__}.{module.name}")
    return sorted(RULES.keys() - {*PARTICULAR, *GENERAL}, key=lambda check: check.__name__)
