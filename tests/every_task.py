"""Trains every neural task for a few steps: every_task.py DATA WORKDIRS."""

import importlib
import json
import sys
from pathlib import Path

import jax

from retina_jax.datasets.manifest import Row
from retina_jax.training import hosts

# SGD passes on a difference in the gradients as it is, where Adam would hide or inflate it.
SHARED = {
    "num_steps": 3,
    "batch_size": 4,
    "optimizer.name": "sgd",
    "optimizer.schedule": "constant",
}
SMALL = {"model.network": "resnet18", "model.stages": 2, "frozen_stages": 1}
TASKS = {
    "fovea": {"model.width": 0.125, "evaluation.off_centre_crops": 0},
    "retina": {"model.width": 0.125, "evaluation.baselines": False},
    "diagnosis": SMALL | {"preprocessing.size": (48, 64), "preprocessing.method": "none"},
    "quality": SMALL | {"preprocessing.size": 48},
    "axial_length": SMALL
    | {
        "preprocessing.size": 48,
        "preprocessing.quality": "",
        "update_batch_norm": True,
        "evaluation.occlusion_photos": 0,
    },
}


def train_all(data, workdirs):
    for name, fields in TASKS.items():
        config = importlib.import_module(f"retina_jax.configs.{name}").get_config()
        manifest = data / ("photos.csv" if name in ("quality", "axial_length") else "bscans.csv")
        config.update_from_flattened_dict(SHARED | fields | {"data.manifest": str(manifest)})
        config.input_workers = int(jax.process_count() == 1)  # So that both ways are compared.
        train = importlib.import_module(f"retina_jax.{config.task}.train")
        train.train_and_evaluate(config, workdirs / name)


if __name__ == "__main__":
    data, workdirs = map(Path, sys.argv[1:])
    opened, read_oct = [], Row.read_oct
    Row.read_oct = lambda row: opened.append(row.cells["path"]) or read_oct(row)
    with hosts.connected(detect_cluster=False):
        train_all(data, workdirs)
        print("cores", hosts.own_cores())
    print("opened", json.dumps(opened))
