"""Tables as people save them: CSV with any usual separator, or an Excel workbook."""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import charset_normalizer

from retina_jax.errors import InputError

MAX_BYTES = 512 << 20  # Unpacked.
# What Excel and editors write. With more candidates, short texts are misidentified.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_END = "\uffff"  # A noncharacter, which marks the end of the text.

type Lines = list[tuple[int, list[str]]]


def read_table(path: Path, column: str) -> Lines:
    """The numbered lines that have any text, from the first one that names `column`."""
    try:
        _check_size(path.stat().st_size, path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            tables = [table for sheet in _sheets(path) if (table := _from_header(sheet, column))]
            if len(tables) > 1:
                raise InputError(f"{path}: {len(tables)} sheets have a {column!r} column; keep one")
            table = tables[0] if tables else []
        else:
            table = _parse_csv(_decode_text(path), column, path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not table:
        raise InputError(f"{path}: has no header with a {column!r} column")
    return table


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: is over the limit of {MAX_BYTES >> 20} MB for a table")


def _from_header(lines: Lines, column: str) -> Lines:
    starts = (index for index, (_, cells) in enumerate(lines) if column in map(str.lower, cells))
    return lines[next(starts, len(lines)) :]


def _tidy(lines: Iterable[tuple[int, Iterable[object]]]) -> Lines:
    texts = ((n, ["" if cell is None else str(cell).strip() for cell in line]) for n, line in lines)
    return [(number, cells) for number, cells in texts if any(cells)]


def _decode_text(path: Path) -> str:
    match = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=10).best()
    if match is None:
        raise InputError(f"{path}: is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8 CSV")
    return str(match)


def _parse_csv(text: str, column: str, path: Path) -> Lines:
    """Uses the first separator that gives a header with `column`."""
    for separator in ",;\t|":
        records = _split_records(text, separator)
        header = next((line for line in records if column in map(str.lower, line[1])), None)
        if not header:
            continue
        table = [header]
        for number, cells in records:
            if _has_stray_quote(cells, separator, len(header[1])):
                raise InputError(
                    f'{path}, line {number}: a cell opens a quote (") that it does not close, so '
                    "it runs into the rows below. Remove the quote, or close it"
                )
            table.append((number, cells))
        return table
    return []


def _split_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that has text, with its first line. One whose quote never closes ends in _END."""
    lines = itertools.chain(io.StringIO(text, newline=None), [_END])
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells != [_END]:
                yield from _tidy([(number, cells)])
            number = reader.line_num + 1
    except csv.Error:  # A cell is over the module's limit of 128 kB.
        yield number, [_END]


def _has_stray_quote(cells: list[str], separator: str, column_count: int) -> bool:
    """A second stray quote closes the first, but the lines between them still look like rows."""
    continuations = (line for cell in cells for line in cell.split("\n")[1:])
    return cells[-1].endswith(_END) or any(
        line.count(separator) >= column_count - 1 for line in continuations
    )


def _sheets(path: Path) -> list[Lines]:
    import openpyxl  # Slow to import.

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()), path)
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Some programs record too few rows.
            return [_tidy(enumerate(sheet.values, 1)) for sheet in sheets]
    except InputError:
        raise
    except Exception as error:  # The zip, XML and workbook layers share no base class.
        raise InputError(f"{path}: is damaged, locked or not an .xlsx workbook") from error
