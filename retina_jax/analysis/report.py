"""A study's report.html."""

import base64
import mimetypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retina_jax.analysis import output, pictures
from retina_jax.analysis.result import ERROR, REJECTED
from retina_jax.reports.templates import template

MOST_EMBEDDED, MOST_LISTED = 200, 5000
# Column, heading and decimals.
_TABLE = [
    ("eye", "Eye", None),
    ("diagnosis", "Diagnosis", None),
    ("fovea_confidence", "Fovea confidence", 2),
    ("central_thickness_um", "Centre, µm", 0),
    ("C0_um", "C0, µm", 0),
    ("total_mm3", "Volume, mm³", 2),
    ("quality_content", "Gradable", 2),
]


def render_report(
    folder: Path,
    records: Sequence[output.Record],
    run: Mapping[str, Any],
    classes: Sequence[str],
    targets: Sequence[Any],
) -> str:
    """A small study's pictures are inside it. A large one's load as they come into view."""

    def source(file: str) -> str:
        if len(records) > MOST_EMBEDDED:
            return file
        content = base64.b64encode((folder / file).read_bytes()).decode()
        return f"data:{mimetypes.guess_type(file)[0]};base64,{content}"

    columns = [*_TABLE, *((target.name, target.label, 2) for target in targets)]
    scale = pictures.colours(np.linspace(0, 1, 16)[:, None])[:, 0, ::-1]
    return template("retina_jax.analysis", "report.html", source=source).render(
        records=sorted(records, key=_urgency)[:MOST_LISTED],
        total=len(records),
        to_review=sum("review" in record["cells"] for record in records),
        columns=[c for c in columns if any(c[0] in record["cells"] for record in records)],
        run=run,
        classes=classes,
        targets=targets,
        scale=", ".join(f"#{colour.tobytes().hex()}" for colour in scale),
        window=pictures.WINDOW_MM,
    )


def _urgency(record: output.Record) -> tuple[int, float]:
    cells = record["cells"]
    rank = {ERROR: 0, REJECTED: 1}.get(cells["status"], 2 if "review" in cells else 3)
    return rank, cells.get("fovea_confidence", 1) if rank == 2 else 0
