"""A self-contained HTML page. Every piece of text is escaped."""

import base64
import dataclasses
import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from retina_jax.reports.templates import template


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()  # The first row is the header.
    figures: Sequence[tuple[Figure, str]] = ()  # With their captions.


def mean_and_sd(mean: float | None, sd: float | None, decimals: int = 2) -> str:
    if mean is None:
        return "n/a"
    return f"{mean:.{decimals}f}" + ("" if sd is None else f" ± {sd:.{decimals}f}")


def render_page(title: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    page = template("retina_jax.reports", "page.html", png=_png)
    return page.render(title=title, notes=notes, sections=sections)


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return base64.b64encode(image.getvalue()).decode()


def worst_and_spread(worst_first: Sequence[int], each: int = 4) -> list[int]:
    """Which results to picture."""
    rest = worst_first[each:]
    return [*worst_first[:each], *rest[:: max(1, -(-len(rest) // each))]]
