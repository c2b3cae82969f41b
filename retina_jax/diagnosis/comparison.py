"""The paper's comparison tables: every classifier, after every preprocessing, by every protocol."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from retina_jax.datasets.manifest import data_name
from retina_jax.diagnosis import cases, contenders, metrics, protocols
from retina_jax.diagnosis.cases import Case, Crops
from retina_jax.diagnosis.comparison_report import write_tables
from retina_jax.diagnosis.decision import OTHER, UNCERTAIN
from retina_jax.diagnosis.diagnoser import make_preprocessing
from retina_jax.diagnosis.protocols import Split
from retina_jax.diagnosis.settings import check_comparison, class_names
from retina_jax.errors import InputError
from retina_jax.retina.segmenter import Segmenter
from retina_jax.training import companions, run_split
from retina_jax.training import workdir as files
from retina_jax.training.lock import exclusive

_log = logging.getLogger(__name__)
_SAVED = "comparison.json"
_MAY_CHANGE = (
    "comparison.classifiers",
    "comparison.methods",
    "comparison.protocols",
    "comparison.test_manifest",
    "data.manifest",
    "data.tfds",
    "data.download",
    "imagenet",
    "input_workers",
    "profile_steps",
)
_ELSEWHERE = "test manifest: "  # Keeps the two manifests' patient and volume names apart.


@exclusive
def compare(config: ConfigDict, workdir: Path) -> list[dict[str, Any]]:
    """Returns the rows of comparison.csv. Finished cells are saved, so a rerun resumes."""
    if jax.process_count() > 1:
        raise InputError("--mode=compare runs on one host")
    check_comparison(config)
    settings, classes = config.comparison, class_names(config.model)
    scans, notes, content = _cases(config, classes)
    names_and_labels = [[case.name, case.patient, case.label] for case in scans]
    identity = {"config": config.to_dict(), "scans": names_and_labels, "content": content}
    cells = _finished_cells(workdir, identity)
    segmenter = Segmenter(*companions.named(config, "segmenter"), allow_simulated=True)
    methods = [
        make_preprocessing({**config.preprocessing, "method": method}, segmenter)
        for method in settings.methods
    ]
    names = [*settings.protocols, *["other_set"] * bool(settings.test_manifest)]
    contender = functools.cache(functools.partial(contenders.by_name, config))
    wanted = []
    for preprocessing in methods:
        keys = {
            c: {p: f"{p}/{c}/{preprocessing.method}" for p in names} for c in settings.classifiers
        }
        wanted += [key for some in keys.values() for key in some.values()]
        if cells.keys() >= set(wanted):
            continue
        unfinished = {
            c: contender(c) for c, some in keys.items() if set(some.values()) - set(cells)
        }
        crops = Crops(scans, preprocessing)
        for classifier, trainer in unfinished.items():
            fit = trainer.on(crops, preprocessing)
            for protocol, key in keys[classifier].items():
                if key not in cells:
                    splits = tqdm(_splits(protocol, crops, config), key, unit="split")
                    cells[key] = [_score(fit, crops, split, classes) for split in splits]
                    files.write_json(workdir / _SAVED, {**identity, "cells": cells})
    rows = write_tables({key: cells[key] for key in wanted}, config, notes, workdir)
    _log.info("Wrote %s.", workdir / "comparison.html")
    return rows


def _cases(config: ConfigDict, classes: Sequence[str]) -> tuple[list[Case], list[str], str]:
    """The cases, notes for the report, and a hash of the scans and labels in any order."""
    if not (data := data_name(config.data)):
        note = "These figures are from SIMULATED scans, and say nothing about real eyes."
        _log.warning(note)
        return cases.simulated_cases("test", config.evaluation.simulated_eyes, classes), [note], ""
    rows = cases.read_rows(config.data, classes, config.data.other_labels)
    scans, notes = cases.from_rows(rows), []
    for name in classes:
        if not any(case.label == name for case in scans):
            raise InputError(f"{data}: has no scan with {name}")
    contents = run_split.read_scans(rows, cases.SCHEMA)
    keys = [sorted((row.patient, content) for row, content in contents)]
    if manifest := config.comparison.test_manifest:
        others = cases.read_rows(manifest, classes, config.data.other_labels)
        other_contents = run_split.read_scans(others, cases.SCHEMA)
        keys.append(sorted((row.patient, content) for row, content in other_contents))
        seen = run_split.to_seen_scans(contents).find_patients(other_contents)
        if not (unseen := [row for row in others if row.patient not in seen]):
            raise InputError(f"{manifest}: all of its patients are in {data}")
        if shared := len(others) - len(unseen):
            notes.append(f"{shared} scans of the other set are left out: their patients train.")
        scans += [
            dataclasses.replace(c, patient=_ELSEWHERE + c.patient, volume=_ELSEWHERE + c.volume)
            for c in cases.from_rows(unseen)
        ]
    if count := sum(case.label == OTHER for case in scans):
        notes.append(f"{count} scans that belong to no class are left out.")
    digest = hashlib.sha256(json.dumps(keys).encode()).hexdigest()
    return [case for case in scans if case.label != OTHER], notes, digest


def _finished_cells(workdir: Path, identity: Mapping[str, Any]) -> dict[str, Any]:
    if not (workdir / _SAVED).exists():
        return {}
    saved = files.read_json(workdir / _SAVED)
    changed = files.differences(saved["config"], identity["config"])
    changes = [name for name in changed if not name.startswith(_MAY_CHANGE)]
    # A comparison from before 0.6.0, or of simulated scans, has only their names and labels.
    if saved.get("content"):
        has_same_scans = saved["content"] == identity["content"]
    else:
        has_same_scans = sorted(saved["scans"]) == sorted(identity["scans"])
    if not has_same_scans:
        changes.append("the scans")
    if changes:
        raise InputError(
            f"{workdir}: holds a comparison that differs in {', '.join(changes)}; use a new workdir"
        )
    return saved["cells"]


def _splits(protocol: str, crops: Crops, config: ConfigDict) -> list[Split]:
    every = [bscan.case for bscan in crops.bscans]
    own = [case for case in every if not case.patient.startswith(_ELSEWHERE)]
    if protocol == "leave_three_out":
        return protocols.leave_three_out(own, config.seed)
    if protocol in protocols.SHARES:
        share = protocols.SHARES[protocol]
        return protocols.repeated(own, share, config.comparison.repeats, config.seed)
    train = frozenset(case.patient for case in own)
    return [Split(train, frozenset(case.patient for case in every) - train, train)]


def _indices(crops: Crops, patients: frozenset[str], need_retina: bool) -> Iterator[int]:
    for index, bscan in enumerate(crops.bscans):
        if bscan.case.patient in patients and (bscan.has_retina or not need_retina):
            yield index


def _score(
    fit: contenders.Fit, crops: Crops, split: Split, classes: Sequence[str]
) -> dict[str, list[list[int]]]:
    """Confusion matrices of B-scans and of volumes. A B-scan with no retina found is wrong."""
    train = np.fromiter(_indices(crops, split.train, True), int)
    test = np.fromiter(_indices(crops, split.test, False), int)
    truths = np.array([classes.index(crops.bscans[index].case.label) for index in train], int)
    if len(set(truths)) < 2:
        raise InputError("a split's training scans show a retina in fewer than two classes")
    logits = fit(train, truths, test, tuple(_indices(crops, split.dictionary, False)))
    tested = [crops.bscans[index] for index in test]
    answers = [
        classes[best] if bscan.has_retina else UNCERTAIN
        for bscan, best in zip(tested, logits.argmax(1), strict=True)
    ]
    return {
        "bscans": metrics.confusion([b.case.label for b in tested], answers, classes).tolist(),
        "volumes": metrics.volume_confusion(tested, answers, classes).tolist(),
    }
