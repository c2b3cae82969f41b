"""Optimizers and learning-rate schedules, by name."""

import jax
import optax

from retina_jax.errors import InputError
from retina_jax.training.devices import Tree


def make_schedule(name: str, learning_rate: float, steps: int) -> optax.Schedule:
    """Past `steps`, every schedule keeps its last rate."""
    match name:
        case "cosine":
            warmup = min(50, steps // 10)
            return optax.warmup_cosine_decay_schedule(
                0, learning_rate, warmup, steps, learning_rate / 100
            )
        case "constant":
            return optax.constant_schedule(learning_rate)
        case "tenth_at_half":
            return optax.piecewise_constant_schedule(learning_rate, {(steps + 1) // 2: 0.1})
    raise InputError(f"optimizer.schedule must be cosine, constant or tenth_at_half, not {name!r}")


def make_optimizer(
    name: str, schedule: optax.Schedule, weight_decay: float
) -> optax.GradientTransformation:
    match name:
        case "rmsprop":
            # The defaults of Lasagne, which paper 1 used.
            decay = optax.add_decayed_weights(weight_decay)
            return optax.chain(decay, optax.rmsprop(schedule, decay=0.9, eps=1e-6))
        case "sgd":
            return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(schedule))
        case "adamw":
            return optax.chain(
                optax.clip_by_global_norm(5),
                optax.adamw(schedule, b2=0.99, weight_decay=weight_decay),
            )
        case "muon":
            muon = optax.contrib.muon(
                schedule,
                beta=0.9,
                weight_decay=weight_decay,
                consistent_rms=0.2,
                muon_weight_dimension_numbers=_convolution_kernels,
            )
            return optax.chain(optax.clip_by_global_norm(5), muon)
    raise InputError(f"optimizer.name must be sgd, rmsprop, adamw or muon, not {name!r}")


def _convolution_kernels(params: Tree) -> Tree:
    as_matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    return jax.tree.map(lambda x: as_matrix if x.ndim == 4 else None, params)
