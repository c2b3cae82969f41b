"""Splits a manifest by patient."""

import collections
import hashlib
from collections.abc import Sequence, Set

from retina_jax.datasets.manifest import Row
from retina_jax.errors import InputError

PARTS = ("train", "validation", "test")
CALIBRATION = "calibration"  # Validation patients that are kept from choosing the checkpoint.
_SPELLINGS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


def split_by_patient(
    rows: Sequence[Row],
    validation_share: float,
    test_share: float,
    seed: int,
    balance: str = "",
    trained: Set[str] = frozenset(),
    validated: Set[str] = frozenset(),
) -> dict[str, str]:
    """Maps each patient to a part: by the `split` column if there is one, else at random.

    The draw does not depend on the order of the rows. A part with a share gets at least one
    patient, as long as one is left to train on. Each value of the column `balance` is split on
    its own. The draw puts no `trained` patient in validation or test, and no `validated` one in
    test, even if that leaves a part short.
    """
    parts: dict[str, str] = {}
    if "split" in rows[0].cells:
        for row in rows:
            add_given_part(row, parts)
        return parts
    if not (validation_share >= 0 and test_share >= 0 and validation_share + test_share < 1):
        raise InputError(
            "data.validation_share and data.test_share must be 0 or more and sum to under 1"
        )
    labels = [row.text(balance).upper() if balance else "" for row in rows]
    for left in shuffled_groups([row.patient for row in rows], labels, seed):
        total = len(left)
        for part, share, seen in (
            ("test", test_share, trained | validated),
            ("validation", validation_share, trained),
        ):
            count = min(max(round(share * total), share > 0), len(left) - 1)
            parts |= dict.fromkeys([p for p in left if p not in seen][:count], part)
            left = [patient for patient in left if patient not in parts]
        parts |= dict.fromkeys(left, "train")
    return parts


def shuffled_groups(patients: Sequence[str], labels: Sequence[str], seed: int) -> list[list[str]]:
    """Each label's patients in a random order. A patient with several goes with the rarest."""
    pairs = set(zip(patients, labels, strict=True))
    sizes = collections.Counter(label for _, label in pairs)
    label_of = dict(sorted(pairs, key=lambda pair: (sizes[pair[1]], pair[1]), reverse=True))
    order = sorted(label_of, key=lambda p: hashlib.sha256(f"{seed} {p}".encode()).digest())
    return [[p for p in order if label_of[p] == label] for label in sorted(set(label_of.values()))]


def simulated_patients(part: str, count: int) -> range:
    """Seeds that no other part has."""
    first = (*PARTS, CALIBRATION).index(part) * 10**9
    return range(first, first + count)


def add_given_part(row: Row, parts: dict[str, str]) -> None:
    """Adds a row's `split` to the parts of the patients so far."""
    text = row.text("split").lower()
    part = _SPELLINGS.get(text, text)
    if part not in PARTS:
        raise InputError(f"{row.where}: split is {text!r}, not one of {', '.join(PARTS)}")
    if parts.setdefault(row.patient, part) != part:
        raise InputError(f"{row.where}: this patient is in both {parts[row.patient]} and {part}")
