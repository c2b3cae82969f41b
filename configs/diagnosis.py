"""AMD and DME diagnosis. docs/diagnosis.md describes the presets and every field."""

from ml_collections import ConfigDict

PRESETS = ("", "paper", "scspm")


def get_config(preset: str = "") -> ConfigDict:
    if preset not in PRESETS:
        raise ValueError(f"unknown preset {preset!r}; choose one of {', '.join(PRESETS[1:])}")
    config = _default()
    if preset:
        _apply_paper(config)
    if preset == "scspm":
        config.model.network = "scspm"
    return config


def _default() -> ConfigDict:
    return ConfigDict(
        {
            "task": "diagnosis",
            "seed": 0,
            "num_steps": 600,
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
            "model": {
                "network": "resnet18",
                "stages": 8,
                "max_pooling": True,
                "classes": ("AMD", "DME", "NORMAL"),
                "other_output": True,
            },
            "preprocessing": {"method": "band", "size": (144, 256), "segmenter": "retina"},
            "optimizer": {
                "name": "muon",
                "schedule": "cosine",
                "learning_rate": 1e-3,
                "weight_decay": 0.05,
            },
            "scspm": {"atoms": 1024, "penalty": 0.15, "svm_cost": 10.0},
            "data": {
                "manifest": "",
                "tfds": "",
                "download": "",
                "other_labels": ("ERM",),
                "validation_share": 0.1,
                "test_share": 0.2,
                "simulated_share": 0.1,
                "augment": True,
            },
            "decision": {"temperature": 1.0, "normal_threshold": 0.5},
            "evaluation": {"simulated_eyes": 120},
            "comparison": {
                "classifiers": ("scspm", "network"),
                "methods": ("none", "mask", "flatten", "morphological", "rpe"),
                "protocols": ("quarter", "half", "leave_three_out"),
                "test_manifest": "",
                "repeats": 10,
                "epochs": 5,
            },
        }
    )


def _apply_paper(config: ConfigDict) -> None:
    config.update(
        {
            "num_steps": 600,
            "checkpoint_every": 200,
            "frozen_stages": 10,
            "label_smoothing": 0.0,
            "model": {
                "network": "inception_v3",
                "stages": 12,
                "max_pooling": False,
                "other_output": False,
            },
            "preprocessing": {"method": "flatten", "size": (299, 299)},
            "optimizer": {"name": "adamw", "learning_rate": 1e-4, "weight_decay": 0.0},
            "data": {"simulated_share": 0.0, "augment": False},
            "decision": {"normal_threshold": 0.0},
        }
    )
