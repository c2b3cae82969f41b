"""A trained quality check: a photograph in, a verdict and its reason out."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special

from retina_jax.networks.classifier import Classifier
from retina_jax.quality.measures import Measures, measure
from retina_jax.scans.crop import crop_fundus
from retina_jax.scans.fundus import FundusPhoto
from retina_jax.training.devices import Tree
from retina_jax.training.predictor import Predictor
from retina_jax.training.transfer import apply_network, check_backbone

GRADABLE, POOR, NOT_FUNDUS = OUTPUTS = range(3)
CHECKS = "readable_ratio", "illumination", "sharpness", "content"
NO_FIELD = (
    "No circular field of view was found. Use the camera's own colour fundus photograph, with "
    "some of its rim in the frame."
)
_NOT_FUNDUS = "This does not look like a colour fundus photograph. Check that it is the right file."
_UNCLEAR = (
    "The optic disc and vessels are not clear enough. Realign on the pupil, avoid lashes and "
    "reflections, and retake."
)


class Check(NamedTuple):
    """One criterion. `reason` is empty if it passed."""

    value: float
    reason: str


@dataclasses.dataclass(frozen=True)
class Quality:
    """A verdict.

    Attributes:
        reason: why the photograph is not usable, and what to do. Empty if it is usable.
        checks: by the names in CHECKS. Empty if no field was found.
    """

    usable: bool
    reason: str
    checks: dict[str, Check]

    @property
    def failed(self) -> list[str]:
        if not self.checks:
            return ["field"]
        return [name for name, check in self.checks.items() if check.reason]


class QualityChecker(Predictor):
    """Judges a crop of one small size, so that a photograph's own resolution does not matter.

    Attributes:
        limits: that section of the config. It can be changed without training.
    """

    def __init__(
        self, variables: Tree, info: Mapping[str, Any], allow_simulated: bool = False
    ) -> None:
        super().__init__(variables, info, allow_simulated)
        config = info["config"]
        self.module = build_network(config["model"])
        self.size: int = config["preprocessing"]["size"]
        self.limits: dict[str, float] = dict(config["limits"])

    def predict(self, photo: FundusPhoto | np.ndarray) -> Quality:
        photo = self._photo(photo)
        if not photo.field:
            return Quality(False, NO_FIELD, {})
        crop = crop_fundus(photo, self.size)
        logits = apply_network(self.module, "__call__", self.variables, crop.image[None])
        measures = measure(crop)  # While the network runs.
        return judge(measures, special.softmax(np.asarray(logits)[0]), self.limits)


def build_network(
    model: Mapping[str, Any], frozen_stages: int = 0, dtype: Any = jnp.float32
) -> Classifier:
    check_backbone(model["network"], model["stages"], frozen_stages)
    return Classifier(model["network"], len(OUTPUTS), model["stages"], frozen_stages, True, dtype)


def judge(measures: Measures, probabilities: np.ndarray, limits: Mapping[str, float]) -> Quality:
    readable, light, sharpness = measures
    content = float(probabilities[GRADABLE])
    reasons = dict.fromkeys(CHECKS, "")
    if readable < limits["readable_ratio"]:
        reasons["readable_ratio"] = (
            f"Shadow or glare hides too much. {readable:.0%} of the field is readable. Centre the "
            "camera on the pupil, lift the eyelid, or dilate."
        )
    if light < limits["darkest"]:
        reasons["illumination"] = "It is too dark. Raise the flash, or let the pupil widen."
    elif light > limits["brightest"]:
        reasons["illumination"] = "It is overexposed. Lower the flash."
    if sharpness < limits["sharpness"]:
        reasons["sharpness"] = (
            "It is blurred or hazy. Refocus, clean the lens, and have the patient blink first."
        )
    if content < limits["content"]:
        other = probabilities[NOT_FUNDUS] > probabilities[POOR]
        reasons["content"] = _NOT_FUNDUS if other else _UNCLEAR
    checks = dict(zip(CHECKS, map(Check, (*measures, content), reasons.values()), strict=True))
    # The most specific cause that there is: advice on the flash is no use for the wrong file.
    causes = [reason for reason in reasons.values() if reason not in ("", _UNCLEAR)]
    reason = _NOT_FUNDUS if _NOT_FUNDUS in causes else " ".join(causes) or reasons["content"]
    return Quality(not reason, reason, checks)
