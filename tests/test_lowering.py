"""Every train and predict step lowers for a TPU and a GPU. Nothing here runs on one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from retina_jax import OctVolume
from retina_jax.biometry.objective import Huber
from retina_jax.diagnosis import sift, sparse_coding
from retina_jax.fovea import architectures, objectives, scores, smoothing
from retina_jax.networks.boundary_net import BoundaryNet
from retina_jax.networks.classifier import BACKBONES, Classifier
from retina_jax.networks.fcn import Fcn
from retina_jax.networks.layers import variable_shapes
from retina_jax.networks.regressor import Regressor
from retina_jax.retina import flattening, segmenter
from retina_jax.retina.objectives import BoundaryLoss, PixelLoss
from retina_jax.scans.resampling import normalize
from retina_jax.training import device_resampling, transfer
from retina_jax.training.cross_entropy import CrossEntropy
from retina_jax.training.devices import Devices
from retina_jax.training.optimizers import make_optimizer, make_schedule
from retina_jax.training.step import State, make_step

HALF = jnp.bfloat16
COMPACT, PAPER = (architectures.build_network(name, dtype=HALF) for name in ("compact", "A"))


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")


def check(function, *arguments):
    for platform in "tpu", "cuda":
        # Export also refuses any custom call that it does not know to be stable.
        text = jax.export.export(function, platforms=[platform])(*arguments).mlir_module()
        assert not re.search(
            r"custom_call @\S*callback|stablehlo\.(send|recv|infeed|outfeed)", text
        )
        assert not re.search(r"tensor<[^>]*\?", text)


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def integers(*shape):
    return jax.ShapeDtypeStruct(shape, np.int32)


BSCANS = {"image": floats(2, 160, 256), "extent": integers(2, 2), "fovea": floats(2, 2)}
CROPS = {"image": floats(2, 96, 96), "label": integers(2)}
PHOTOS = {"pixels": jax.ShapeDtypeStruct((2, 96, 96, 3), np.uint8), "values": floats(2, 1)}
TRACED = {"rows": integers(2), "edges": floats(2, 2, 96), "present": floats(2, 96)}
STEPS = {
    "fovea": (
        objectives.GaussianTarget(COMPACT, architectures.search_stride("compact"), (7.8, 23)),
        "muon",
        BSCANS | {"offset_um": floats(2)},
    ),
    "strided mining": (
        objectives.SampledPatches(PAPER, architectures.search_stride("A")),
        "rmsprop",
        BSCANS,
    ),
    "exact mining": (objectives.SampledPatches(PAPER, (1, 1)), "rmsprop", BSCANS),
    "random sampling": (objectives.SampledPatches(PAPER, None), "rmsprop", BSCANS),
    "fully convolutional": (objectives.FullyConvolutional(PAPER), "rmsprop", BSCANS),
    "retina": (
        BoundaryLoss(BoundaryNet(dtype=HALF)),
        "adamw",
        TRACED | {"image": floats(2, 64, 96)},
    ),
    "fcn": (PixelLoss(Fcn(8, dtype=HALF)), "adamw", CROPS | {"labels": integers(2, 96, 96)}),
    "diagnosis and quality": (
        CrossEntropy(Classifier("resnet18", 4, 8, 2, True, HALF), 0.05),
        "adamw",
        CROPS,
    ),
    "inception": (CrossEntropy(Classifier("inception_v3", 3, 12, 10, dtype=HALF), 0), "sgd", CROPS),
    # Its later stages repeat these kinds of layer.
    "biometry": (
        Huber(Regressor("inception_resnet_v2", 1, 3, 1, dtype=HALF), update_batch_norm=True),
        "sgd",
        PHOTOS,
    ),
}


@pytest.mark.parametrize(
    ("name", "count"), [*((name, 4) for name in STEPS), ("fovea", 1), ("biometry", 1)]
)
def test_train_step(name, count):
    (objective, optimizer, batch), devices = STEPS[name], Devices(jax.devices()[:count])
    optimizer = make_optimizer(optimizer, make_schedule("cosine", 1e-3, 100), 0.01)
    variables = variable_shapes(objective.network, (1, 128, 128))
    arguments = (
        State(integers(), variables, jax.eval_shape(optimizer.init, variables["params"])),
        batch,
    )
    if count > 1:
        arguments = jax.tree.map(lambda x: x.update(shape=(count, *x.shape)), arguments)
    check(
        jax.jit(devices.compile(make_step(objective, optimizer, devices.replicas, 0))), *arguments
    )


@pytest.mark.parametrize("name", ["compact", "A"])
@pytest.mark.parametrize(("pad", "strided"), [(True, True), (True, False), (False, False)])
def test_fovea_scores(name, pad, strided):
    network = architectures.build_network(name)
    stride = architectures.search_stride(name) if strided else (1, 1)
    variables = variable_shapes(network, (1, 8, 8))
    check(scores._probability, network, variables, floats(4, 256, 288), pad, stride)


def test_segmenters():
    images = floats(16, 256, 128)
    check(segmenter._fcn_log_odds, Fcn(), variable_shapes(Fcn(), (1, 32, 32)), images)
    check(
        segmenter._boundaries,
        BoundaryNet(),
        variable_shapes(BoundaryNet(), images.shape),
        250,
        images,
    )


@pytest.mark.parametrize("name", BACKBONES)
def test_imagenet_networks(name):
    kind, method = (
        (Regressor, "activation_maps") if "resnet_v2" in name else (Classifier, "__call__")
    )
    network, images = kind(name, 3, len(BACKBONES[name].stages)), floats(16, 96, 96, 3)
    check(transfer.apply_network, network, method, variable_shapes(network, images.shape), images)


def test_classical_kernels(monkeypatch, scan):
    """Each is lowered with the arguments that a real call gives it."""
    lowered = set()

    def watch(module, name, function):
        def watched(*arguments):
            if module not in lowered or name not in lowered:
                check(function, *arguments)
            lowered.update([module, name])
            return function(*arguments)

        monkeypatch.setattr(module, name, watched)

    jitted = [
        (module, name, value)
        for module in (smoothing, device_resampling, flattening, sift, sparse_coding)
        for name, value in vars(module).items()
        if isinstance(value, jax.stages.Wrapped)
    ]
    for kernel in jitted:
        watch(*kernel)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    image = scan.volume.voxels[:1, :64, :64] / np.float32(255)
    smoothing.highest(jnp.asarray(image), image.shape, (0.5, 1.3, 1.3))
    finish = jax.tree_util.Partial(normalize, shape=np.array([20, 30]))
    [resampled] = device_resampling.batches(OctVolume(image), (20, 30), (32, 32), finish)
    check(scores._cut_on_device, resampled, integers(3), (8, 8))
    flattening.flatten_and_crop(image, image > 0.1)
    descriptors = sift.dense_sift(image[0]).reshape(-1, sift.LENGTH)
    sparse_coding.Encoder(np.eye(sift.LENGTH, dtype=np.float32), 0.15)(descriptors)
    assert lowered >= {name for _, name, _ in jitted}
