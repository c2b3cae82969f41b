"""Quality control of fundus photographs. docs/quality.md describes every field."""

from ml_collections import ConfigDict


def get_config(preset: str = "") -> ConfigDict:
    if preset:
        raise ValueError(
            f"unknown preset {preset!r}; paper 3 gives no recipe for its quality check"
        )
    return ConfigDict(
        {
            "task": "quality",
            "seed": 0,
            "num_steps": 400,
            "checkpoint_every": 200,
            "batch_size": 16,
            "init_from": "",
            "imagenet_weights": "",
            "allow_simulated": False,
            "dtype": "auto",
            "input_workers": -1,
            "profile_steps": 0,
            "frozen_stages": 2,
            "update_batch_norm": False,
            "label_smoothing": 0.05,
            "model": {"network": "resnet18", "stages": 6},
            "preprocessing": {"size": 144},
            "limits": {
                "readable_ratio": 0.8,
                "darkest": 0.1,
                "brightest": 0.85,
                "sharpness": 0.012,
                "content": 0.75,
            },
            "optimizer": {
                "name": "muon",
                "schedule": "cosine",
                "learning_rate": 1e-3,
                "weight_decay": 0.05,
            },
            "data": {
                "manifest": "",
                "tfds": "",
                "download": "",
                "validation_share": 0.1,
                "test_share": 0.25,
                "simulated_share": 0.08,
            },
            "evaluation": {"simulated_eyes": 120},
        }
    )
