"""A run's split: free of leaks, and held to the same content when the run resumes."""

import collections
import functools
import logging
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from retina_jax.datasets.fingerprints import Content, RowSchema, read_content
from retina_jax.datasets.manifest import Row
from retina_jax.datasets.splits import CALIBRATION, PARTS, shuffled_groups, split_by_patient
from retina_jax.errors import InputError
from retina_jax.training import hosts
from retina_jax.training.lineage import Lineage, SeenScans

_log = logging.getLogger(__name__)
EXCLUDED = "excluded"  # Held-out scans that would have leaked.

type Scan = tuple[Row, Content]
type Parts = dict[str, list[Scan]]


def read_scans(rows: Sequence[Row], schema: RowSchema) -> list[Scan]:
    contents = hosts.share(functools.partial(read_content, schema), rows, "Checking", threaded=True)
    return list(zip(rows, contents, strict=True))


def draw_parts(
    scans: Sequence[Scan], data: Mapping[str, Any], seed: int, balance: str, ancestors: Lineage
) -> Parts:
    """Splits by patient. The ancestors' patients are drawn for no part later than their own."""
    patients = split_by_patient(
        [row for row, _ in scans],
        data["validation_share"],
        data["test_share"],
        seed,
        balance,
        ancestors.train.find_patients(scans),
        ancestors.validation.find_patients(scans),
    )
    if fraction := data.get("calibration_share"):
        validation = [patient for patient, part in patients.items() if part == "validation"]
        for group in shuffled_groups(validation, [""] * len(validation), seed):
            patients |= dict.fromkeys(group[: int(fraction * len(group))], CALIBRATION)
    names = *PARTS, *([CALIBRATION] if fraction else [])
    return {name: [scan for scan in scans if patients[scan[0].patient] == name] for name in names}


def restore_parts(scans: Sequence[Scan], saved: Mapping[str, Any], data_name: str) -> Parts:
    """Puts `scans` in the parts and order of a saved split.json, wherever their files now are."""
    names = [name for name in (*PARTS, CALIBRATION, EXCLUDED) if name in saved]
    entries = [entry for name in names for entry in saved[name]]
    if len(entries) != len(scans):
        raise InputError(
            f"{data_name}: has {len(scans)} rows, but the run began with {len(entries)}; "
            "use a new workdir"
        )
    keys: Sequence[Hashable]
    saved_keys: Sequence[Hashable]
    if has_content := all("labels" in entry for entry in entries):
        keys = [(*content.fingerprints, content.labels) for _, content in scans]
        saved_keys = [(*entry["fingerprints"], entry["labels"]) for entry in entries]
    else:
        _log.warning("This run began before 0.6.0, so edits to its labels so far cannot be found.")
        keys = _strip_common_directory([row.identity for row, _ in scans])
        saved_keys = _strip_common_directory([entry["path"] for entry in entries])
    unmatched: dict[Hashable, collections.deque[int]] = collections.defaultdict(collections.deque)
    # Sorting by patient pairs up equal scans of different patients in the same way on both sides.
    for index in sorted(range(len(entries)), key=lambda index: entries[index]["patient"]):
        unmatched[saved_keys[index]].append(index)
    matches, patient_pairs = {}, set()
    for key, scan in sorted(zip(keys, scans, strict=True), key=lambda pair: pair[1][0].patient):
        if not unmatched[key]:
            raise InputError(
                f"{scan[0].where}: its scan, labels or spacing differ from what the run began "
                "with; restore them, or use a new workdir"
            )
        matches[index := unmatched[key].popleft()] = scan
        patient_pairs.add((entries[index]["patient"], scan[0].patient))
    if has_content and any(len(set(ids)) < len(ids) for ids in zip(*patient_pairs, strict=True)):
        raise InputError(
            f"{data_name}: now groups its scans into other patients; use a new workdir"
        )
    ordered = (matches[index] for index in range(len(entries)))
    return {name: [next(ordered) for _ in saved[name]] for name in names}


def exclude_leaks(parts: Parts, ancestors: Lineage) -> Parts:
    """Moves to EXCLUDED each held-out patient that an earlier part or an ancestor has seen."""
    parts, seen = dict(parts), ancestors.train | to_seen_scans(parts["train"])
    for name in "validation", CALIBRATION, "test":
        if name == "test":
            held_out = [*parts["validation"], *parts.get(CALIBRATION, ())]
            seen |= ancestors.validation | to_seen_scans(held_out)
        if leaked := seen.find_patients(scans := parts.get(name, [])):
            parts[name] = [scan for scan in scans if scan[0].patient not in leaked]
            excluded = [scan for scan in scans if scan[0].patient in leaked]
            parts[EXCLUDED] = [*parts.get(EXCLUDED, ()), *excluded]
    return parts


def to_seen_scans(scans: Sequence[Scan]) -> SeenScans:
    fingerprints = (value for _, content in scans for value in content.fingerprints)
    return SeenScans(frozenset(fingerprints), frozenset(row.patient for row, _ in scans))


def to_json(parts: Parts, ancestors: Lineage) -> dict[str, Any]:
    """The content of split.json."""
    scans = [scan for part in parts.values() for scan in part]
    seen = (ancestors.train | ancestors.validation).find_patients(scans)

    def to_entry(row: Row, content: Content) -> dict[str, Any]:
        return {
            "patient": row.patient,
            "path": row.identity,
            "has_patient_id": "patient" in row.cells,
            "seen_by_ancestor": row.patient in seen,
            **content._asdict(),
        }

    return {name: [to_entry(*scan) for scan in part] for name, part in parts.items()}


def _strip_common_directory(paths: Sequence[str]) -> list[str]:
    directory = os.path.commonpath(paths)
    return [os.path.relpath(path, directory) for path in paths]
