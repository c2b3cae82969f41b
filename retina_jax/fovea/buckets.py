"""The few shapes that B-scans are padded to, so that a new size seldom needs a compilation."""

# The first holds a 6 mm scan at the shipped model's resolution, the third at the paper's.
_SMALLEST = 256, 288


def bucket(rows: int, cols: int) -> tuple[int, int]:
    return _round_up(rows, _SMALLEST[0]), _round_up(cols, _SMALLEST[1])


def _round_up(size: int, smallest: int) -> int:
    """To `smallest` times 1, 1.5, 2, 3, 4, 6 and so on."""
    while size > smallest * 3 // 2:
        smallest *= 2
    return smallest if size <= smallest else smallest * 3 // 2
