"""The papers' large networks in PyTorch, at their best settings, with random weights."""

import functools
import warnings
from collections.abc import Callable

import numpy as np
import timm
import torch
import torch._inductor.config
from torch import nn
from torch.nn import functional

from benchmarks.timing import seconds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# On a CPU without its instructions, bfloat16 is far slower than float32.
HALF = DEVICE == "cuda" or any(
    present for name, present in torch.cpu.get_capabilities().items() if "bf16" in name
)
DTYPE = torch.bfloat16 if HALF else torch.float32
torch.backends.cudnn.benchmark = True

type Forward = Callable[[torch.Tensor], torch.Tensor]


class Fcn16s(nn.Module):
    """Gives the retina's log odds."""

    def __init__(self) -> None:
        super().__init__()
        features = timm.create_model("vgg16", num_classes=0).features
        self.to_pool4, self.to_pool5 = features[:24], features[24:]
        self.fc = nn.Sequential(
            nn.Conv2d(512, 4096, 7, padding=3), nn.ReLU(), nn.Conv2d(4096, 4096, 1), nn.ReLU()
        )
        self.score32, self.score16 = nn.Conv2d(4096, 2, 1), nn.Conv2d(512, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pool4 = self.to_pool4(x)
        coarse = self.score32(self.fc(self.to_pool5(pool4)))
        scores = self.score16(pool4) + functional.interpolate(coarse, None, 2, "bilinear")
        return functional.interpolate(scores[:, 1:] - scores[:, :1], None, 16, "bilinear")


def inception_v3() -> nn.Module:
    return timm.create_model("inception_v3", num_classes=3)


def inception_resnet_v2() -> nn.Module:
    return timm.create_model("inception_resnet_v2", num_classes=1)


def as_input(grey: torch.Tensor) -> torch.Tensor:
    rgb = grey.to(DEVICE, DTYPE)[:, None].expand(-1, 3, -1, -1)
    return rgb.contiguous(memory_format=torch.channels_last)


def finished(x: torch.Tensor) -> torch.Tensor:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return x


@functools.cache
def fastest(build: Callable[[], nn.Module], batch: int, side: int) -> tuple[Forward, float]:
    """The network in channels-last `DTYPE`, eager or compiled, and its seconds for a batch."""
    network = build().eval().to(DEVICE, DTYPE, memory_format=torch.channels_last)
    mode = "reduce-overhead" if DEVICE == "cuda" else None  # CUDA graphs.
    x, timed = as_input(torch.rand(batch, side, side)), []
    for candidate in network, torch.compile(network, mode=mode, dynamic=False):
        forward = torch.no_grad()(candidate)
        # Freezing lets the compiler fold BatchNorm, prepack weights and fuse activations.
        with torch._inductor.config.patch(freezing=True):
            for _ in range(2 * (DEVICE == "cuda")):  # A graph is recorded on the third call.
                forward(x)
            timed.append((forward, seconds(functools.partial(_run, forward, x), budget=2)))
    return min(timed, key=lambda pair: pair[1])


def int8_seconds(build: Callable[[], nn.Module], side: int) -> float:
    """One image on the CPU, after static quantization, which unlike ours needs calibration."""
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    x = as_input(torch.rand(1, side, side)).float()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        observed = quantize_fx.prepare_fx(build().eval(), get_default_qconfig_mapping("x86"), (x,))
        observed(x)
        return seconds(functools.partial(quantize_fx.convert_fx(observed), x))


def step_seconds(build: Callable[[], nn.Module], images: np.ndarray, half: bool) -> float:
    """With BatchNorm frozen. On the CPU it is eager, and goes two at a time as ours does."""
    network = build().eval().to(DEVICE, memory_format=torch.channels_last)
    optimizer, x = torch.optim.SGD(network.parameters(), 0), as_input(torch.tensor(images)).float()

    def step(forward: Forward) -> None:
        optimizer.zero_grad()
        for some in x.split(2 if DEVICE == "cpu" else len(x)):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
                loss = forward(some).float().mean()
            loss.backward()
        optimizer.step()
        finished(loss)

    if DEVICE == "cpu":
        return seconds(functools.partial(step, network))
    times = []
    for forward in network, torch.compile(network, mode="reduce-overhead", dynamic=False):
        for _ in range(2):  # A graph is recorded on the third call.
            step(forward)
        times.append(seconds(functools.partial(step, forward)))
        torch.cuda.empty_cache()
    torch.compiler.reset()  # Frees the graphs' memory.
    torch.cuda.empty_cache()
    return min(times)


def _run(forward: Forward, x: torch.Tensor) -> None:
    finished(forward(x))
