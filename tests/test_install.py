"""The package as a user gets it: in a clean environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from processes import ROOT

UV = sys.executable, "-m", "uv"
PREDICT = """
import sys, numpy, retina_jax
from retina_jax.datasets.fundus_simulator import simulate_photo
assert "site-packages" in retina_jax.__file__
assert retina_jax.load("quality").predict(simulate_photo(0)).usable
assert not retina_jax.load(sys.argv[1]).predict(numpy.zeros((50, 50))).found
"""


def built_wheel(run, folder):
    run(*UV, "build", ROOT, "--out-dir", folder)
    return next(folder.glob("*.whl")).as_uri()


def git_url(run, folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_it_predicts_without_the_train_extra_and_runs_the_notebook(source, tmp_path):
    bin_ = tmp_path / "env" / "bin"
    environment = os.environ | {
        "PATH": f"{bin_}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "VIRTUAL_ENV": str(bin_.parent),
        "JAX_NUM_CPU_DEVICES": "1",
    }

    def run(*command):
        ended = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert ended.returncode == 0, ended.stderr[-4000:]

    environment["RETINA_JAX_SOURCE"] = url = source(run, tmp_path / "dist")
    run(*UV, "venv", "--python", sys.executable, bin_.parent)
    install = *UV, "pip", "install", "--python", bin_ / "python"
    run(*install, f"retina-jax @ {url}")
    run(bin_ / "python", "-c", PREDICT, ROOT / "tests/checkpoints/format1")

    run(*install, f"retina-jax[train] @ {url}", "pip", "ipykernel", "nbclient")
    notebook = shutil.copy(ROOT / "notebooks/colab.ipynb", tmp_path)
    run(bin_ / "jupyter-execute", "--inplace", notebook)
    outputs = [
        json.dumps(cell["outputs"])
        for cell in json.loads((tmp_path / "colab.ipynb").read_text())["cells"]
        if cell["cell_type"] == "code"
    ]
    assert "ERROR" not in outputs[0]
    assert "Fovea(bscan=" in outputs[1]
    assert "image/png" in outputs[2]
    assert "bscan=None" not in outputs[1] + outputs[-1]
    assert json.loads((tmp_path / "fine_tuned/metrics.json").read_text())["step"] == 5
