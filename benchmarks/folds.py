"""What the accuracy scripts share: folds of patients, and resumable runs on some of them."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from retina_jax.datasets.manifest import Row
from retina_jax.training.workdir import write_csv


def deal(patients: Iterable[str], count: int) -> dict[str, int]:
    """Deals patients out in turn, so that each fold gets some of each stretch of the order."""
    return {patient: index % count for index, patient in enumerate(dict.fromkeys(patients))}


def train(task: str, workdir: Path, fields: Mapping[str, Any], preset: str = "") -> Path:
    config = importlib.import_module(f"retina_jax.configs.{task}").get_config(preset)
    config.update_from_flattened_dict(fields)
    if not (workdir / "metrics.json").exists():
        importlib.import_module(f"retina_jax.{task}.train").train_and_evaluate(config, workdir)
    return workdir


def train_on(
    task: str, rows: Sequence[Row], workdir: Path, fields: Mapping[str, Any], preset: str = ""
) -> Path:
    """Trains on all of `rows`. With no validation, no held-out patient picks the checkpoint."""
    manifest = workdir.with_suffix(".csv")
    files = [column for column in ("path", "mask") if column in rows[0].cells]
    write_csv(
        manifest,
        [{**r.cells, **{c: r.file(c).resolve() for c in files}, "split": "train"} for r in rows],
    )
    return train(task, workdir, {**fields, "data.manifest": str(manifest)}, preset)
