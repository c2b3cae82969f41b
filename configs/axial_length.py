"""Axial length from a fundus photograph. docs/biometry.md describes the presets and every field."""

from ml_collections import ConfigDict

PRESETS = ("", "paper")


def get_config(preset: str = "") -> ConfigDict:
    if preset not in PRESETS:
        raise ValueError(f"unknown preset {preset!r}; choose one of {', '.join(PRESETS[1:])}")
    config = _default()
    if preset:
        _apply_paper(config)
    return config


def _default() -> ConfigDict:
    return ConfigDict(
        {
            "task": "biometry",
            "seed": 0,
            "num_steps": 0,  # Follows `epochs`, or `simulated_steps`.
            "epochs": 5,
            "simulated_steps": 100,
            "checkpoint_every": 200,
            "batch_size": 8,
            "init_from": "",
            "imagenet_weights": "",
            "allow_simulated": False,
            "dtype": "auto",
            "input_workers": -1,
            "profile_steps": 0,
            "frozen_stages": 1,
            "update_batch_norm": False,
            "standardize": True,
            "model": {"network": "inception_resnet_v2", "stages": 13},
            "preprocessing": {"size": 224, "enhance": True, "quality": "quality"},
            "optimizer": {
                "name": "adamw",
                "schedule": "cosine",
                "learning_rate": 1e-4,
                "weight_decay": 0.05,
            },
            "data": {
                "manifest": "",
                "tfds": "",
                "download": "",
                "target": "axial_length_mm",
                "plausible": (),
                "validation_share": 0.15,
                "calibration_share": 0.5,
                "test_share": 0.15,
                "augment": True,
                "simulated_eyes": 300,
            },
            "evaluation": {"simulated_eyes": 100, "occlusion_photos": 200},
        }
    )


def _apply_paper(config: ConfigDict) -> None:
    config.update(
        {
            "epochs": 50,
            "simulated_steps": 1000,
            "checkpoint_every": 400,
            "batch_size": 14,
            "frozen_stages": 0,
            "standardize": False,
            "model": {"stages": 44},
            "preprocessing": {"size": 500, "enhance": False},
            "optimizer": {
                "name": "sgd",
                "schedule": "constant",
                "learning_rate": 1e-4,
                "weight_decay": 0.0,
            },
            # 9:1, and then 8:1 of the rest.
            "data": {"test_share": 0.1, "validation_share": 0.1, "augment": False},
        }
    )
