"""What is found for one scan."""

import dataclasses
from typing import Any

OK, REJECTED, ERROR = "ok", "rejected", "error"


@dataclasses.dataclass
class Result:
    """Attributes:
    cells: by column of results.csv.
    review, notes: sentences on why it needs a look, and on what is unknown or was assumed.
    figures: for the report: each one's file, caption and any grid.
    files: their content, by folder and the end of their name.
    """

    cells: dict[str, Any] = dataclasses.field(default_factory=dict)
    review: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    figures: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    files: dict[tuple[str, str], bytes] = dataclasses.field(default_factory=dict)

    def add_figure(self, ending: str, content: bytes, caption: str, **more: Any) -> None:
        self.files["pictures", ending] = content
        self.figures.append({"ending": ending, "caption": caption, **more})
