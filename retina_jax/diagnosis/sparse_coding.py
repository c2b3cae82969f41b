"""Solves many lasso problems at once: minimise ½‖x - code·dictionary‖² + penalty·‖code‖₁.

A code uses a handful of the atoms. So in each round one matrix product finds the atoms that would
help most, and coordinate descent runs on those and the ones in use, for all descriptors in step.
A descriptor leaves when its duality gap, which bounds its distance from the optimum, is small.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from retina_jax.errors import TrainingError
from retina_jax.training.devices import in_chunks, on_cpu

TOLERANCE = 1e-3  # The duality gap, as a share of the objective, at which a code is done.
_SLOTS, _RIVALS, _SWEEPS, _MAX_ROUNDS = 16, 16, 24, 300
_HIGHEST = jax.lax.Precision.HIGHEST


class _Problems(NamedTuple):
    """Each descriptor with its working set: the atoms in its slots, and their weights."""

    x: jax.Array | np.ndarray
    atoms: jax.Array | np.ndarray
    weights: jax.Array | np.ndarray


class Encoder:
    """Encodes descriptors over a dictionary whose rows have unit length."""

    def __init__(self, dictionary: np.ndarray, penalty: float) -> None:
        self._size, self._penalty = len(dictionary), penalty
        padded = jnp.pad(jnp.asarray(dictionary, jnp.float32), ((0, -self._size % _RIVALS), (0, 0)))
        gram = jnp.dot(padded, padded.T, precision=_HIGHEST)
        self._round = functools.partial(_round, padded, gram, penalty)

    def __call__(self, descriptors: np.ndarray, tolerance: float = TOLERANCE) -> sparse.csr_array:
        """(descriptor, atom) codes."""
        # No unit atom correlates enough with a shorter descriptor to pay its penalty.
        index = np.flatnonzero(np.linalg.norm(descriptors, axis=1) > self._penalty)
        x = descriptors[index].astype(np.float32)
        atoms, weights = (np.zeros((len(x), _SLOTS), kind) for kind in (np.int32, np.float32))
        found = [(weights[:0, 0], index[:0], atoms[:0, 0])]
        for _ in range(_MAX_ROUNDS):
            if not len(x):
                values, rows, cols = map(np.concatenate, zip(*found, strict=True))
                return sparse.csr_array((values, (rows, cols)), (len(descriptors), self._size))
            size = 256 if on_cpu() else 8192
            atoms, weights, gap = in_chunks(self._round, _Problems(x, atoms, weights), size)
            done = gap <= tolerance
            row, slot = np.nonzero(weights * done[:, None])
            found.append((weights[row, slot], index[row], atoms[row, slot]))
            index, x, atoms, weights = (array[~done] for array in (index, x, atoms, weights))
            if 2 * weights.all(1).sum() > len(x):  # Most of those left need more atoms.
                atoms, weights = (np.pad(a, ((0, 0), (0, a.shape[1]))) for a in (atoms, weights))
        raise TrainingError(f"sparse coding does not converge; raise the penalty, {self._penalty}")


@jax.jit
def _round(
    dictionary: jax.Array, gram: jax.Array, penalty: float, problems: _Problems
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns better atoms and weights, and the relative duality gap of the old ones."""
    x, atoms, weights = map(jnp.asarray, problems)
    count, slots = atoms.shape
    residual = x - (weights[..., None] * dictionary[atoms]).sum(1)
    correlation = jnp.dot(residual, dictionary.T, precision=_HIGHEST)

    # The best atom of each group is a rival for a slot. A float's low bits carry its atom, so one
    # maximum gives both, far sooner than sorting would.
    bits = (len(dictionary) - 1).bit_length()
    packed = jnp.abs(correlation).view(jnp.int32) >> bits << bits | jnp.arange(len(dictionary))
    best = packed.reshape(count, -1, _RIVALS).max(1)
    rivals, pull = best & (1 << bits) - 1, best.view(jnp.float32)

    primal = 0.5 * (residual**2).sum(1) + penalty * jnp.abs(weights).sum(1)
    feasible = residual * (penalty / jnp.maximum(pull.max(1), penalty))[:, None]
    gap = 1 - (feasible * (x - 0.5 * feasible)).sum(1) / primal

    used = weights != 0
    taken = ((rivals[:, :, None] == atoms[:, None]) & used[:, None]).any(2)
    claims = jnp.concatenate([jnp.where(used, jnp.inf, -1), jnp.where(taken, -1, pull)], 1)
    claims, chosen = jax.lax.top_k(claims, slots)
    atoms = jnp.take_along_axis(jnp.concatenate([atoms, rivals], 1), chosen, 1)
    weights = jnp.take_along_axis(jnp.pad(weights, ((0, 0), (0, _RIVALS))), chosen, 1)
    weights = _descend(
        gram[atoms.T[:, None], atoms.T[None]],
        jnp.take_along_axis(correlation, atoms, 1).T,
        weights.T,
        jnp.where(claims < 0, jnp.inf, penalty).T,  # An unclaimed slot stays empty.
    )
    return atoms, weights.T, gap


def _descend(
    gram: jax.Array, correlation: jax.Array, weights: jax.Array, penalty: jax.Array
) -> jax.Array:
    """Coordinate descent. The descriptors are the last axis, so each update is one vector pass."""

    def update(step: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        weights, correlation = state
        slot = step % len(weights)
        free = weights[slot] + correlation[slot]
        new = free - jnp.clip(free, -penalty[slot], penalty[slot])
        return weights.at[slot].set(new), correlation - gram[slot] * (new - weights[slot])

    return jax.lax.fori_loop(0, _SWEEPS * len(weights), update, (weights, correlation))[0]


def learn_dictionary(
    descriptors: np.ndarray, size: int, penalty: float, seed: int, rounds: int = 12
) -> np.ndarray:
    """Alternates between coding a sample and moving each atom to its best place.

    It starts from `size` of the descriptors, which must not be zero.
    """
    rng = np.random.default_rng(seed)
    dictionary = rng.choice(descriptors, size, replace=False).astype(np.float32)
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    uses, sums = np.zeros((size, size), np.float32), np.zeros_like(dictionary)
    for _ in range(rounds):
        sample = rng.choice(descriptors, min(len(descriptors), 10 * size), replace=False)
        codes = Encoder(dictionary, penalty)(sample, tolerance=0.03)
        # Earlier rounds fade, as their codes were for an older dictionary.
        uses, sums = uses / 2 + (codes.T @ codes).toarray(), sums / 2 + codes.T @ sample
        for atom in np.flatnonzero(uses.diagonal()):
            best = sums[atom] - uses[atom] @ dictionary + uses[atom, atom] * dictionary[atom]
            dictionary[atom] = best / np.linalg.norm(best)
    return dictionary
