"""Records timm's outputs for the parity tests: `python tests/record_timm.py`.

The tests compare with the record, so that they need no PyTorch, and check it where timm exists.
"""

from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("timm_outputs.npz")
SIDES = {
    "vgg16.tv_in1k": 224,
    "inception_v3.tv_in1k": 299,
    "resnet18.tv_in1k": 150,
    "inception_resnet_v2.tf_in1k": 160,
}


def picture(model):
    """RGB in 0 to 1, with structure at two scales."""
    side, rng = SIDES[model], np.random.default_rng(0)
    blocks = rng.random((side, side, 3)).repeat(16, 0).repeat(16, 1)[:side, :side]
    return (0.8 * blocks + 0.2 * rng.random((side, side, 3))).astype(np.float32)[None]


def timm_output(model):
    """The features that go into timm's classifier, under timm's own normalisation."""
    import timm
    import torch

    network = timm.create_model(model, pretrained=True).eval()
    x = (picture(model) - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    with torch.no_grad():
        features = network.forward_features(torch.tensor(x).float().permute(0, 3, 1, 2))
        return network.forward_head(features, pre_logits=True)[0].numpy()


if __name__ == "__main__":
    np.savez_compressed(RECORD, **{model: timm_output(model) for model in SIDES})
