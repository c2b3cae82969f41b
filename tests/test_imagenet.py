"""The ImageNet networks against timm, and the FCN built on one of them."""

import huggingface_hub
import jax
import numpy as np
import pytest
from record_timm import RECORD, SIDES, picture, timm_output
from safetensors.numpy import save_file

from retina_jax import InputError
from retina_jax.networks.classifier import BACKBONES, Classifier
from retina_jax.networks.fcn import Fcn, Vgg16
from retina_jax.networks.layers import he_normal_variables
from retina_jax.retina.architectures import initial_variables
from retina_jax.training import transfer

SMALL = Classifier("resnet18", 3, 1)


def assert_is_timms(features, model):
    expected = np.load(RECORD)[model]
    assert expected.std() > 0.1
    np.testing.assert_allclose(features, expected, atol=2e-4 * expected.max())


@pytest.mark.parametrize("name", BACKBONES)
def test_backbone_matches_timm(name):
    model = BACKBONES[name].repository.removeprefix("timm/")
    network = Classifier(name, 3, len(BACKBONES[name].stages))
    variables = transfer.pretrained_variables(network)
    assert_is_timms(transfer.run_network(network, variables, picture(model), "pooled")[0], model)


def test_fcn_starts_from_timms_vgg16_with_fc6_and_fc7_as_convolutions():
    model, variables = "vgg16.tv_in1k", initial_variables(Fcn(), 0)
    x = (picture(model) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    fc7 = jax.jit(Vgg16().apply)({"params": variables["params"]["backbone"]}, x)[-1]
    assert_is_timms(fc7[0, 3, 3], model)  # Only the centre of 7 × 7 sees no padding.
    assert not variables["params"]["score16"]["kernel"].any()


@pytest.mark.parametrize("model", SIDES)
def test_record_is_what_timm_gives(model):
    pytest.importorskip("timm")
    assert_is_timms(timm_output(model), model)


@pytest.mark.parametrize(("stride", "scores"), [(32, 1), (16, 2), (8, 3)])
def test_fcn_upsamples_bilinearly_from_its_stride(stride, scores):
    network = Fcn(stride, width=1 / 16)
    variables = he_normal_variables(network, 0, (1, 32, 32))
    assert len(variables["params"]) == 1 + scores
    image = np.random.default_rng(0).normal(size=(1, 64, 96))
    row = np.asarray(jax.jit(network.apply)(variables, image))[0, 20, :, 0]
    bends = np.flatnonzero(np.abs(np.diff(row, 2)) > 1e-5 * np.abs(row).max()) + 1
    assert set(bends % stride) == {stride // 2 - 1, stride // 2}


def test_fcn_drops_half_of_fc7_only_when_given_keys():
    network, image = Vgg16(1 / 8), np.ones((2, 32, 32, 3), np.float32)
    variables = he_normal_variables(network, 0, image.shape)
    variables["params"]["pre_logits.fc2"]["kernel"] *= 0
    variables["params"]["pre_logits.fc2"]["bias"] += 1
    apply = jax.jit(network.apply)
    assert (apply(variables, image)[-1] == 1).all()
    dropped = np.asarray(apply(variables, image, jax.random.split(jax.random.key(0)))[-1])
    assert set(dropped.ravel()) == {0, 2}
    assert dropped.mean() == pytest.approx(1, abs=0.1)
    assert (dropped[0] != dropped[1]).any()


def test_failed_download_says_how_to_supply_the_file(monkeypatch):
    def offline(*_):
        raise ConnectionError("the proxy refused")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(
        InputError, match=r"proxy refused.*resnet18.*model\.safetensors.*imagenet_weights=FILE"
    ):
        transfer.pretrained_variables(SMALL)


def test_cached_weights_load_without_a_request(monkeypatch):
    expected = transfer.pretrained_variables(SMALL)["params"]["backbone"]
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    actual = transfer.pretrained_variables(SMALL)["params"]["backbone"]
    np.testing.assert_array_equal(actual["conv1"]["kernel"], expected["conv1"]["kernel"])


def test_supplied_file_is_used_and_a_wrong_one_is_refused(tmp_path):
    file = tmp_path / "mine.safetensors"
    norm = {f"bn1.{n}": np.ones(64) for n in ("weight", "bias", "running_mean", "running_var")}
    save_file({"conv1.weight": np.full((64, 3, 7, 7), 0.5), **norm}, file)
    variables = transfer.pretrained_variables(SMALL, str(file))
    assert (variables["params"]["backbone"]["conv1"]["kernel"] == 0.5).all()
    for tensors in norm, {"conv1.weight": np.ones((64, 3, 3, 3)), **norm}:
        save_file(tensors, file)
        with pytest.raises(InputError, match=r"mine\.safetensors.*conv1\.weight"):
            transfer.pretrained_variables(SMALL, str(file))
    with pytest.raises(InputError, match="absent"):
        transfer.pretrained_variables(SMALL, str(tmp_path / "absent"))
