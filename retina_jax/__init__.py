"""Deep learning on retinal images, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from retina_jax.errors import InputError, RetinaJaxError, TrainingError, UnsuitableScan

if TYPE_CHECKING:
    from retina_jax.analysis.study import analyze
    from retina_jax.loading import load
    from retina_jax.scans.crop import crop_fundus
    from retina_jax.scans.fundus import FundusPhoto, read_fundus
    from retina_jax.scans.read import read_oct
    from retina_jax.scans.volume import OctVolume

__version__ = "0.6.0"
__all__ = [
    "FundusPhoto",
    "InputError",
    "OctVolume",
    "RetinaJaxError",
    "TrainingError",
    "UnsuitableScan",
    "analyze",
    "crop_fundus",
    "load",
    "read_fundus",
    "read_oct",
]
# Each is imported on first use, so that --help waits for nothing, and reading a scan not for JAX.
_MODULES = {
    "FundusPhoto": "scans.fundus",
    "OctVolume": "scans.volume",
    "analyze": "analysis.study",
    "crop_fundus": "scans.crop",
    "load": "loading",
    "read_fundus": "scans.fundus",
    "read_oct": "scans.read",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
