"""Workdirs written by earlier releases open whole, and resume."""

import importlib
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import retina_jax
from retina_jax.datasets.tfds import read_tfds

FIXTURES = Path(__file__).with_name("checkpoints")
PICTURE = np.eye(64, dtype=np.float32)[None]
OUTPUTS = {
    "format1": lambda model: jax.jit(model.module.apply)(model.variables, np.eye(3)[None]),
    "format1_crc32": lambda model: jax.jit(model.module.apply)(model.variables, np.eye(3)[None]),
    "format1_retina": lambda model: jax.jit(model.module.apply)(model.variables, PICTURE)[1],
    "format1_diagnosis": lambda model: model.logits(PICTURE),
    "format1_scspm": lambda model: model.logits(PICTURE),
    "format1_quality": lambda model: jax.jit(model.module.apply)(model.variables, PICTURE),
    "format1_biometry": lambda model: jax.jit(model.module.apply)(model.variables, PICTURE),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_opens_and_resumes(name, tmp_path):
    workdir = shutil.copytree(FIXTURES / name, tmp_path / "run")
    expected = json.loads((workdir / "expected_logits.json").read_text())
    for step in "best", "latest":
        logits = OUTPUTS[name](retina_jax.load(workdir, step))
        np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-5)
    saved = json.loads((workdir / "config.json").read_text())
    module = saved["task"].replace("biometry", "axial_length")
    config = importlib.import_module(f"retina_jax.configs.{module}").get_config()
    config.update(saved)
    config.num_steps += 1
    train = importlib.import_module(f"retina_jax.{saved['task']}.train").train_and_evaluate
    assert train(config, workdir)["resumed_from_step"] == saved["num_steps"]


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_model_that_saw_only_simulated_data_refuses_files(name, tmp_path):
    Image.fromarray(np.uint8(255 * PICTURE[0])).save(path := tmp_path / "mine.png")
    read = retina_jax.read_fundus if name.endswith(("quality", "biometry")) else retina_jax.read_oct
    with pytest.raises(retina_jax.InputError, match=r"mine\.png: .*allow_simulated=True"):
        retina_jax.load(FIXTURES / name).predict(read(path))
    assert retina_jax.load(FIXTURES / name, allow_simulated=True).predict(read(path))


def test_prepared_data_opens():
    image, volume = read_tfds(str(FIXTURES / "prepared2"))
    np.testing.assert_array_equal(image.read_oct().voxels, [255 * np.eye(8)])
    np.testing.assert_array_equal(image.read_mask(), [np.eye(8)])
    assert (volume.read_oct().shape, volume.read_oct().spacing_um.axial) == ((2, 8, 8), 3.9)
