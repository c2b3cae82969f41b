"""Retina segmentation. docs/retina.md describes the presets and every field."""

from ml_collections import ConfigDict

_FCN_PRESETS = {"paper": "fcn16s", "fcn32s": "fcn32s", "fcn8s": "fcn8s"}


def get_config(preset: str = "") -> ConfigDict:
    if preset and preset not in _FCN_PRESETS:
        raise ValueError(f"unknown preset {preset!r}; choose one of {', '.join(_FCN_PRESETS)}")
    config = ConfigDict(
        {
            "task": "retina",
            "seed": 0,
            "num_steps": 600,
            "checkpoint_every": 200,
            "batch_size": 8,
            "init_from": "",
            "imagenet_weights": "",
            "allow_simulated": False,
            "dtype": "auto",
            "input_workers": -1,
            "profile_steps": 0,
            "model": {"network": "compact", "width": 1.0},
            "preprocessing": {"lateral_um": 46.0, "size": 256},
            "optimizer": {
                "name": "muon",
                "schedule": "cosine",
                "learning_rate": 5e-3,
                "weight_decay": 0.05,
            },
            "data": {
                "manifest": "",
                "tfds": "",
                "download": "",
                "validation_share": 0.1,
                "test_share": 0.2,
                "simulated_share": 0.5,
            },
            "evaluation": {"simulated_eyes": 40, "baselines": True},
        }
    )
    if preset:
        config.update(
            {
                "num_steps": 4000,
                "checkpoint_every": 1000,
                "model": {"network": _FCN_PRESETS[preset]},
                "optimizer": {"name": "adamw", "learning_rate": 1e-4, "weight_decay": 5e-4},
                "data": {"simulated_share": 0.0},
            }
        )
    return config
