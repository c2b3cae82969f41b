"""Fovea detection. docs/fovea.md describes the presets and every field."""

from ml_collections import ConfigDict

PRESETS = ("", "paper", "B", "C", "D", "E", "F", "random_sampling", "fully_convolutional")


def get_config(preset: str = "") -> ConfigDict:
    if preset not in PRESETS:
        raise ValueError(f"unknown preset {preset!r}; choose one of {', '.join(PRESETS[1:])}")
    config = _default()
    if preset:
        _apply_paper(config)
    if preset == "random_sampling":
        config.objective = "random_negatives"
        config.num_steps, config.checkpoint_every = 128 * 55, 8 * 55
    elif preset == "fully_convolutional":
        config.objective, config.batch_size = "fully_convolutional", 1
        config.num_steps, config.checkpoint_every = 16 * 1744, 2 * 1744
    elif len(preset) == 1:
        config.model.network = preset
    return config


def _default() -> ConfigDict:
    return ConfigDict(
        {
            "task": "fovea",
            "seed": 0,
            "num_steps": 1300,
            "checkpoint_every": 650,
            "batch_size": 16,
            "init_from": "",
            "allow_simulated": False,
            "dtype": "auto",
            "input_workers": -1,
            "profile_steps": 0,
            "objective": "gaussian_target",
            "exact_mining": False,
            "model": {"network": "compact", "width": 1.0},
            "preprocessing": {"axial_um": 7.8, "lateral_um": 23.0, "normalize": True},
            "optimizer": {
                "name": "muon",
                "schedule": "cosine",
                "learning_rate": 1e-2,
                "weight_decay": 0.05,
            },
            "data": {
                "manifest": "",
                "tfds": "",
                "download": "",
                "validation_share": 0.1,
                "test_share": 0.2,
                "simulated_share": 0.5,
                "peripheral_share": 0.4,
                "augment": True,
            },
            "detection": {"sigma_um": (100.0, 10.0, 30.0), "threshold": 0.2},
            "evaluation": {
                "simulated_eyes": 80,
                "off_centre_crops": 4,
                "dense": False,
                "sigma_search_volumes": 0,
            },
        }
    )


def _apply_paper(config: ConfigDict) -> None:
    config.update(
        {
            "num_steps": 16 * 55,
            "checkpoint_every": 2 * 55,
            "batch_size": 32,
            "objective": "hard_negatives",
            "model": {"network": "A"},
            "preprocessing": {"axial_um": 3.9, "lateral_um": 11.5, "normalize": False},
            "optimizer": {
                "name": "rmsprop",
                "schedule": "tenth_at_half",
                "learning_rate": 1e-3,
                "weight_decay": 0.0,
            },
            "data": {"simulated_share": 0.0, "peripheral_share": 0.0, "augment": False},
            "detection": {"sigma_um": (100.0, 3.75, 15.0)},
            "evaluation": {"simulated_eyes": 16, "dense": True, "sigma_search_volumes": 400},
        }
    )
