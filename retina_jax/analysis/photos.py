"""Checks a fundus photograph, and runs the user's estimators on it."""

from retina_jax.analysis import pictures
from retina_jax.analysis.models import Models
from retina_jax.analysis.result import Result
from retina_jax.errors import UnsuitableScan
from retina_jax.scans.crop import crop_fundus
from retina_jax.scans.fundus import FundusPhoto


def measure_photo(photo: FundusPhoto, models: Models, result: Result) -> None:
    result.cells["rows"], result.cells["cols"] = photo.shape
    checker = models["quality"]
    quality = checker.predict(photo)
    result.cells |= {f"quality_{name}": check.value for name, check in quality.checks.items()}
    if photo.field:  # Only the field is shown: cameras print names in the corners.
        pixels = crop_fundus(photo, pictures.SIDE).pixels
        result.add_figure("photo.jpg", pictures.photo(pixels), "The field of view")
    if not quality.usable:
        raise UnsuitableScan(f"{photo.source}: {quality.reason}")
    for estimator in models.estimators:
        own = estimator.preprocessing.checker
        if own and own.sha256 != checker.sha256 and (reason := own.predict(photo).reason):
            result.review.append(f"No {', '.join(estimator.names)}: {reason}")
            continue
        crop = estimator.preprocessing(photo)
        [activation] = estimator.activation_maps(crop.pixels[None])
        estimate = estimator.estimate(activation)
        for index, target in enumerate(estimator.targets):
            name = target.name
            result.cells[name] = estimate.values[name]
            if interval := estimate.intervals[name]:
                result.cells[f"{name}_low"], result.cells[f"{name}_high"] = interval
            heat = pictures.photo(pixels, estimator.heat(activation, index, crop.mask))
            result.add_figure(f"heat_{name}.jpg", heat, f"What moved the {target.label}")
