"""gs:// data and workdirs, against a Cloud Storage emulator on loopback."""

import sys
import urllib.request
from pathlib import Path

import exports
import numpy as np
import pytest
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server
from processes import TINY, Process, cluster, command, free_port

LOAD = """
import numpy, retina_jax
from retina_jax.training.weights import export_weights
export_weights("gs://study/run", "gs://study/export")
run, export = (retina_jax.load(f"gs://study/{name}") for name in ("run", "export"))
assert run.predict(numpy.eye(50)) == export.predict(numpy.eye(50))
"""

CORRUPT_AND_RECOVER = """
import os
from retina_jax import paths
from retina_jax.datasets.tfds import read_tfds
from retina_jax.training import checkpoints
run = paths.locate("gs://study/run")
(run / "checkpoints/latest/3/info/metadata").write_text("truncated")
assert checkpoints.recover(run).checkpoint.info["step"] == 2
assert (run / "checkpoints/damaged/latest-3-1/info/metadata").read_text() == "truncated"
assert [path.name for path in checkpoints.finished(run, "latest")] == ["2"]
os.environ["TFDS_DATA_DIR"] = "gs://study/tfds"
for _ in range(2):
    assert read_tfds("duke_srinivasan", {download!r})[0].read_oct().shape == (1, 16, 16)
assert not os.path.exists("gs:")
"""


@pytest.fixture(autouse=True)
def downloads_name_their_generation(monkeypatch):
    """Cloud Storage sends this header and TensorStore needs it, but the emulator leaves it out."""
    download = objects.download

    def with_generation(request, response, storage):
        download(request, response, storage)
        if response.status < 300:
            found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = found["generation"]

    monkeypatch.setattr(objects, "download", with_generation)


@pytest.fixture
def run(tmp_path):
    """Runs a command whose every client uses the emulator, and looks for no credentials."""
    address = f"127.0.0.1:{(port := free_port())}"
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="study")
    endpoints = (
        "STORAGE_EMULATOR_HOST",
        "TENSORSTORE_GCS_HTTP_URL",
        "CLOUD_STORAGE_EMULATOR_ENDPOINT",
    )
    environment = {
        **dict.fromkeys(endpoints, f"http://{address}"),
        **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], address),
        "NO_GCE_CHECK": "true",
        "CLOUDSDK_CONFIG": str(tmp_path),
        "GOOGLE_APPLICATION_CREDENTIALS": "",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "FSSPEC_GCS_TOKEN": "anon",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It asks the real service, by gRPC.
        "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
    }

    def run(*arguments):
        with Process(arguments, tmp_path / "log", environment=environment) as process:
            return process.ends()

    def on_two_hosts(*arguments):
        with cluster(arguments, tmp_path, devices=1, environment=environment) as processes:
            return "".join(process.ends() for process in processes)

    def listing():
        with urllib.request.urlopen(f"http://{address}/storage/v1/b/study/o") as response:
            return response.read().decode()

    run.on_two_hosts, run.listing = on_two_hosts, listing
    server.start()
    yield run
    server.stop()


def test_prepare_train_resume_and_load_in_a_bucket(run, manifest, tmp_path):
    run(
        Path(sys.executable).with_name("retina-jax"),
        "prepare",
        manifest,
        "--output=gs://study/eyes",
    )
    fields = TINY | {"data.tfds": "gs://study/eyes", "checkpoint_every": 1}
    run.on_two_hosts(*command("fovea", "gs://study/run", fields | {"num_steps": 2}))
    assert "Resuming from step 2" in run(
        *command("fovea", "gs://study/run", fields | {"num_steps": 3})
    )
    run(sys.executable, "-c", LOAD)
    stored = run.listing()
    for name in "report.html", "metrics.json", "tensorboard/events", "checkpoints/latest/3/info":
        assert f'"run/{name}' in stored
    assert "latest/1/" not in stored
    assert "run/.lock" not in stored
    exports.folder(tmp_path / "AMD1/TIFFs/8bitTIFFs", [np.eye(16, dtype=np.uint8)], "{}.tif")
    run(sys.executable, "-c", CORRUPT_AND_RECOVER.format(download=str(tmp_path)))
    assert '"tfds/retina_jax/duke_srinivasan-' in run.listing()
