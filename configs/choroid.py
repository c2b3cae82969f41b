"""Subfoveal choroidal thickness from a fundus photograph: axial_length.py with another target."""

from ml_collections import ConfigDict
from retina_jax.configs import axial_length


def get_config(preset: str = "") -> ConfigDict:
    config = axial_length.get_config(preset)
    config.data.target = "choroidal_thickness_um"
    return config
