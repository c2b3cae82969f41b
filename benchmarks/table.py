"""What our side of a row costs, and the table that shows it beside the peer's time."""

import functools
import math
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.extend.core import jaxprs_in_params

from benchmarks.timing import seconds
from retina_jax.networks.convolution import sum_type
from retina_jax.training.devices import Devices, Tree, on_cpu
from retina_jax.training.step import Objective, State, make_step

HEADER = "| work | ours, s | peer, s | ratio | share of peak | memory, MB |\n" + "|---" * 6 + "|"


class Cost(NamedTuple):
    seconds: float
    memory_bytes: int = 0
    least_seconds: float = 0  # For its matrix products and convolutions, at this machine's peak.


def row(work: str, ours: Cost, peer: float | None = None) -> None:
    cells = [
        work,
        f"{ours.seconds:.3g}",
        f"{peer:.3g}" if peer else "",
        f"{peer / ours.seconds:.1f}×" if peer else "",
        f"{ours.least_seconds / ours.seconds:.0%}" if ours.least_seconds else "",
        f"{math.ceil(ours.memory_bytes / 1e6):,}" if ours.memory_bytes else "",
    ]
    print("|", " | ".join(cells), "|", flush=True)


@functools.cache
def peak_per_second(dtype: Any) -> float:
    """The operations of a large square matrix product."""
    side = 2048 if on_cpu() else 8192
    x = (3 * jax.random.normal(jax.random.key(0), (side, side))).astype(dtype)
    product = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=sum_type(x)))
    return 2 * side**3 / min(seconds(lambda: product(x).block_until_ready()) for _ in range(2))


def host_cost(work: Callable[[], Any], warm_up: Callable[[], Any] | None = None) -> Cost:
    """For Python code. Its memory is the most that Python and NumPy allocate at once."""
    if (time := seconds(work, warm_up)) > 5:
        return Cost(time)
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return Cost(time, peak)


def call_cost(function: Callable[..., Any], *arguments: Any) -> Cost:
    compiled, cost = _compile(jax.jit(function), *arguments)
    return cost._replace(seconds=seconds(lambda: jax.block_until_ready(compiled(*arguments))))


def step_cost(
    objective: Objective, optimizer: optax.GradientTransformation, variables: Tree, batch: Tree
) -> Cost:
    devices = Devices(jax.devices()[:1])
    state, batch = devices.replicate(State.initial(variables, optimizer)), jax.device_put(batch)
    step = devices.compile(make_step(objective, optimizer, devices.replicas, 0))
    compiled, cost = _compile(step, state, batch)

    def work() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, batch))

    return cost._replace(seconds=seconds(work))


def _compile(jitted: Any, *arguments: Any) -> tuple[Any, Cost]:
    """The memory is XLA's plan: arguments, temporaries and results."""
    traced = jitted.trace(*arguments)
    compiled = traced.lower().compile()
    plan = compiled.memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return compiled, Cost(0, held + plan.temp_size_in_bytes, _least_seconds(traced.jaxpr.jaxpr))


def _least_seconds(jaxpr: Any) -> float:
    """XLA's own count takes a loop's body once, so this walks the program."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            right, result = equation.invars[1].aval, equation.outvars[0].aval
            if name == "dot_general":
                depth = math.prod(right.shape[axis] for axis in options["dimension_numbers"][0][1])
            else:
                depth = right.size // right.shape[options["dimension_numbers"].rhs_spec[0]]
            total += 2 * result.size * depth / peak_per_second(right.dtype)
        elif inner := list(map(_least_seconds, jaxprs_in_params(options))):
            total += min(inner) * options.get("length", 1)  # Of a choice, one branch runs.
    return total
