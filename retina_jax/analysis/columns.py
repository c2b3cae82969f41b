"""The columns of results.csv, with their meanings."""

from collections.abc import Sequence
from typing import Any

from retina_jax.retina.etdrs import IMAGE_SIDES, SECTORS
from retina_jax.scans.volume import FACTS

FILE_COLUMNS = {
    "masks": "mask_file",
    "flattened": "flattened_file",
    "thickness_maps": "thickness_file",
}
_SIDES = {"C": "", "T": "temporal", "S": "superior", "N": "nasal", "I": "inferior"}
_RINGS = {"0": "central 1 mm circle", "1": " sector, 1 to 3 mm", "2": " sector, 3 to 6 mm"}
_NAMES = {sector: _SIDES[sector[0]] + _RINGS[sector[1]] for sector in SECTORS}
_AXES = {
    "left": "column 0",
    "right": "the last column",
    "first": "B-scan 0",
    "last": "the last B-scan",
}
_IMAGE_NAMES = {
    f"{side}{ring}": f"{_RINGS[ring].strip()}, towards {_AXES[side]}, if its side is unknown"
    for side in sorted(IMAGE_SIDES, key=list(_AXES).index)
    for ring in "12"
}
_FIRST = {
    "path": "The file or folder. One of several volumes in a folder is named by its first file.",
    "series_index": "Which scan of a file that holds several, from 0.",
    "patient": "From the manifest.",
    "kind": "oct or photo.",
    "status": "ok; rejected, if it is not fit to measure; or error, if it could not be read.",
    "reason": "Why the status is not ok.",
    "review": "Why an ok result needs a look.",
    "notes": "What is unknown or estimated, and how images were grouped and cropped.",
    "fovea_bscan": "The fovea's B-scan, from 0 and in the file's own order.",
    "fovea_row": "Its row in the file's own pixels, on the inner limiting membrane.",
    "fovea_col": "Its column.",
    "fovea_confidence": "From 0 to 1. Empty if the manifest gave the fovea.",
    "fovea_from": "model or manifest.",
    "diagnosis": "A class of the model, or UNCERTAIN; empty if review says why. Research use only.",
}
_MEASURES = {
    "central_thickness_um": "Thickness at the grid's central point. C0_um is the central subfield.",
    "central_thickness_px": "The same in rows.",
    **{
        f"{sector}_um": f"Mean thickness, inner limiting membrane to Bruch's membrane: {name}."
        for sector, name in _NAMES.items()
    },
    "inner_ring_um": "Mean of the four sectors from 1 to 3 mm, which needs no eye or direction.",
    "outer_ring_um": "The same from 3 to 6 mm.",
    **{f"{s}_mm3": f"Mean thickness times the whole area: {name}." for s, name in _NAMES.items()},
    "total_mm3": "The sum of the nine volumes.",
    **{
        f"{sector}_coverage_percent": f"Share that was measured: {name}. Under 70 leaves it empty."
        for sector, name in _NAMES.items()
    },
    "inner_ring_coverage_percent": "Share that was measured. The ring needs 70 in each sector.",
    "outer_ring_coverage_percent": "The same for the outer ring.",
    **{
        f"{sector}_{unit}": f"{meaning}: {name}."
        for unit, meaning in (
            ("um", "Mean thickness"),
            ("mm3", "Volume"),
            ("coverage_percent", "Share that was measured"),
        )
        for sector, name in _IMAGE_NAMES.items()
    },
    "retina_percent": "Share of all A-scans in which the whole retina was found.",
    "quality_readable_ratio": "Share of a photograph's field without shadow or glare.",
    "quality_illumination": "Its brightness, from 0 to 1.",
    "quality_sharpness": "Its fine contrast.",
    "quality_content": "The probability that it is a gradable fundus photograph.",
}
_LAST = {
    "bscans": "The number of B-scans.",
    "rows": "The height of a B-scan or photograph, in pixels.",
    "cols": "Its width.",
    "bscan_spacing_um": "Between B-scans.",
    "axial_spacing_um": "Between rows.",
    "lateral_spacing_um": "Between columns.",
    "eye": "OD or OS.",
    "first_bscan": "The side on which B-scan 0 lies.",
    **{
        f"{fact}_from": f"Where {fact} came from: header, file name, scan protocol, manifest or "
        "flag. Or: estimated from degrees; placeholder ignored."
        for fact in FACTS
    },
    "mask_file": "A page for each B-scan, 255 on the retina. Relative to this table.",
    "flattened_file": "A page for each B-scan, flattened and cropped.",
    "thickness_file": "Thickness by B-scan and column; NaN where it was not measured.",
    "input_sha256": "Of the scan's file, or of the hashes of its files.",
}


def column_key(classes: Sequence[str], targets: Sequence[Any]) -> dict[str, str]:
    probabilities = {f"probability_{name}": f"The probability of {name}." for name in classes}
    estimates = {
        target.name + ending: f"{meaning} {target.label}."
        for target in targets
        for ending, meaning in (
            ("", "Estimated"),
            ("_low", "Low end of the 90% interval for"),
            ("_high", "High end of the 90% interval for"),
        )
    }
    return _FIRST | probabilities | _MEASURES | estimates | _LAST
