"""Opening a workdir as in Colab."""

import os
import re
import shutil

import jax
import numpy as np
import pytest
from processes import ROOT

import retina_jax
from retina_jax import InputError
from retina_jax.training import checkpoints
from retina_jax.training.step import State
from retina_jax.training.weights import export_weights


@pytest.fixture
def workdir(tmp_path):
    """An old workdir, with a checkpoint of today's at step 3."""
    folder = shutil.copytree(ROOT / "tests/checkpoints/format1", tmp_path / "moved here")
    _, info, variables, optimizer = checkpoints.read(folder / "checkpoints/latest/2", True)
    variables = jax.tree.map(lambda x: x + 1, variables)
    checkpoints.save(folder, "latest", State(np.int32(3), variables, optimizer), info)
    return folder


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_load_writes_nothing_even_when_it_passes_over_a_damaged_checkpoint(workdir, caplog):
    shutil.rmtree(workdir / "checkpoints/latest/3/variables/d")
    before = contents(workdir)
    for path in before:
        path.chmod(0o555)
    np.testing.assert_equal(
        *(jax.device_get(retina_jax.load(workdir, s).variables) for s in ("latest", "best"))
    )
    assert "latest/3: is damaged" in caplog.text
    assert contents(workdir) == before
    for path in before:
        path.chmod(0o755)


def test_a_damaged_best_is_not_silently_replaced(workdir):
    shutil.rmtree(workdir / "checkpoints/best/2/variables/d")
    with pytest.raises(InputError, match="best/2: is damaged"):
        retina_jax.load(workdir)


def test_the_manuals_plain_orbax_lines_give_the_same_variables(workdir):
    manual = (ROOT / "docs/checkpoints.md").read_text(encoding="utf-8")
    [lines] = [c for c in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "as ocp" in c]
    scope = {}
    exec(
        lines.replace("/content/run/checkpoints/best/650", f"{workdir}/checkpoints/latest/3"), scope
    )
    ours = jax.device_get(retina_jax.load(workdir, "latest").variables)
    np.testing.assert_equal(scope["variables"], ours)
    assert scope["info"]["config"]["task"] == "fovea"


def test_a_pickle_among_the_weights_is_not_run(tmp_path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    export_weights("fovea", tmp_path)
    np.savez(tmp_path / "weights.npz", kernel=np.array([Marks()]))
    with pytest.raises(InputError, match=r"weights\.npz: is damaged, or holds more than arrays"):
        retina_jax.load(tmp_path)
    assert not (tmp_path / "ran").exists()
