"""Finds trained weights: a shipped model by name, or a workdir's checkpoint."""

import contextlib
import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from retina_jax import paths
from retina_jax.errors import InputError
from retina_jax.training import checkpoints, lineage, workdir
from retina_jax.training.devices import Tree
from retina_jax.training.lineage import Lineage

SHIPPED = Path(__file__).parents[1] / "shipped"
TUNED = "tuned.json"  # Config sections that a run chose after training.
COMPANIONS = {"segmenter": "retina", "quality": "quality"}  # Their tasks; see companions.py.
_UNSHIPPED = {
    "axial_length": "axial_length_mm. To train on the public PAPILA set instead, pass "
    "--config.data.tfds=papila --config.data.download=FOLDER",
    "choroid": "choroidal_thickness_um",
}
_MAX_ANCESTORS = 32  # Relative paths in `init_from` can form a cycle.
_PATH_FIELDS = "init_from", "imagenet_weights", "manifest", "test_manifest", "tfds", "download"


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob("*/info.json"))


def folder_of(source: str | os.PathLike[str]) -> Path:
    return SHIPPED / source if source in shipped_names() else paths.locate(source)


def read_weights(source: str | os.PathLike[str], step: str = "best") -> tuple[Tree, dict[str, Any]]:
    """Returns variables and their info. A run without validation has its latest as its best."""
    if step not in ("best", "latest"):
        raise InputError(f"step must be 'best' or 'latest', not {step!r}")
    folder = folder_of(source)
    if (folder / "weights.npz").exists():
        return _read_export(folder / "weights.npz"), workdir.read_json(folder / "info.json")
    # An earlier "best" is only what a crash left undeleted.
    best, latest = checkpoints.finished(folder, "best")[:1], checkpoints.finished(folder, "latest")
    candidates = best or latest if step == "best" else latest or best
    if not candidates and source in _UNSHIPPED:
        raise InputError(
            f"no {source} model is shipped: there was too little real data to train one. Train "
            f"yours with `retina-jax train --config={source} --workdir=DIR "
            "--config.data.manifest=photos.csv`, then call load(DIR). The manifest needs the "
            f"columns path, patient and {_UNSHIPPED[str(source)]}"
        )
    if not candidates:
        raise InputError(
            f"{source}: is neither a workdir with a checkpoint nor a shipped model "
            f"({', '.join(shipped_names())})"
        )
    _, info, variables, _ = checkpoints.first_whole(candidates)
    if (folder / TUNED).exists():
        for section, values in workdir.read_json(folder / TUNED)["config"].items():
            info["config"].setdefault(section, {}).update(values)
    return variables, info


def read_lineage(source: str | os.PathLike[str], depth: int = 0) -> Lineage:
    """The scans that a workdir, an export or a shipped model has seen, with its ancestors'."""
    directory = folder_of(source)
    if (directory / workdir.SPLIT).exists():
        own = lineage.from_split(workdir.read_json(directory / workdir.SPLIT))
        config = workdir.read_json(directory / "config.json")
        return own | read_ancestors(directory, config, depth)
    return lineage.read_file(directory) or Lineage(is_complete=read_weights(source)[1]["simulated"])


def read_ancestors(directory: Path, config: Mapping[str, Any], depth: int = 0) -> Lineage:
    """A workdir from before 0.6.0 has no record, but its parent may still be where it was."""
    if recorded := lineage.read_file(directory):
        return recorded
    if not (parent := config.get("init_from")):
        return Lineage()
    with contextlib.suppress(InputError):
        if depth < _MAX_ANCESTORS:
            return read_lineage(parent, depth + 1)
    return Lineage(is_complete=False)


def _read_export(path: Path) -> Tree:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            flat = {name: array.astype(np.float32) for name, array in arrays.items()}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: is damaged, or holds more than arrays") from error
    return traverse_util.unflatten_dict(flat, "/")


def export_weights(
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    step: str = "best",
    half: bool = False,
) -> None:
    """Writes a workdir's weights as files that name no path and no patient.

    Its lineage holds only fingerprints of the pixels that it was trained and validated on.

    `half` stores the convolution kernels, which are nearly all of the size, as float16.
    """
    (variables, info), target = read_weights(source, step), paths.locate(folder)
    info["config"] = traverse_util.path_aware_map(
        lambda field, value: "" if field[-1] in _PATH_FIELDS else value, info["config"]
    )
    for field in COMPANIONS:
        copy = folder_of(source) / field
        if info["config"]["preprocessing"].get(field) and copy.exists():
            info["config"]["preprocessing"][field] = field
            export_weights(copy, target / field)
    workdir.write_json(target / "info.json", info)
    read_lineage(source).anonymize().write(target)
    flat = traverse_util.flatten_dict(variables, sep="/")
    if half:
        flat = {name: x.astype(np.float16) if x.ndim == 4 else x for name, x in flat.items()}
    np.savez(content := io.BytesIO(), **flat)
    workdir.write_bytes(target / "weights.npz", content.getvalue())
