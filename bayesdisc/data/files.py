"""Open a file of measurements as a DataFrame or a Dataset."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from bayesdisc.data.cells import is_value
from bayesdisc.data.layout import HEAD, frame_of
from bayesdisc.data.netcdf import open_netcdf
from bayesdisc.errors import InputError

MAX_BYTES = 500_000_000  # of text or Excel; netCDF has no limit
NETCDF = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")
EXCEL = (".xlsx", ".xlsm", ".xls")
# "#N/A" is a cell, and "#," heads a column of row numbers.
_COMMENT = re.compile(r"^[ \t]*(?:#(?!N/A|[,;\t])|%|//)+(.*)$", re.M)


def open_file(path: str | os.PathLike[str]) -> Any:
    """A netCDF file as a Dataset, not yet loaded; any other as a DataFrame (see `frame_of`)."""
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    try:
        size = file.stat().st_size
        if suffix in NETCDF:
            return open_netcdf(file)
        if size > MAX_BYTES:
            raise InputError(
                f"Expected a file of at most {MAX_BYTES // 10**6} MB, but {file} has "
                f"{size // 10**6:,} MB. Keep fewer rows, or save it as netCDF."
            )
        return _excel(file) if suffix in EXCEL else _text(file)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {str(file)!r}. Check the path.") from None
    except Exception as error:  # each reader has its own family of errors for a damaged file
        reason = str(error).strip().split("\n")[0].rstrip(".")
        raise InputError(
            f"Expected a CSV, TSV, Excel or netCDF file, but cannot read {file}: {reason}. "
            "Check that it is whole, and that its name ends as its format does."
        ) from error


def _excel(file: Path) -> pd.DataFrame:
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str, na_filter=False)
    frames, errors = {}, []
    for title, sheet in sheets.items():
        try:
            frames[title] = frame_of(sheet.to_numpy(object), file.name)
        except InputError as error:
            errors.append(error)
    if not frames:
        raise errors[0]
    title, *others = frames
    if others:
        frames[title].attrs["notes"].append(
            f"Read sheet {title!r} of {file.name}, and left out {', '.join(map(repr, others))}."
        )
    return frames[title]


def _text(file: Path) -> pd.DataFrame:
    import charset_normalizer
    import clevercsv

    encodings = ["utf_8", "utf_16", "cp1252"]
    text = str(charset_normalizer.from_path(file, cp_isolation=encodings).best() or "")
    text = re.sub("\r\n?", "\n", text)
    head = text.split("\n", HEAD)[:HEAD]
    text = _COMMENT.sub("", text)
    lines = text.split("\n", HEAD)[:HEAD]
    # The last lines are data, whatever titles stand above.
    sample = [line for line in lines if re.search(r"\d", line)][-40:]
    dialect = clevercsv.Sniffer().sniff("\n".join(sample), delimiters=list(",;\t|"))
    delimiter = (dialect and dialect.delimiter) or " "  # columns aligned with spaces have none

    def split(lines: list[str]) -> list[list[str]]:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))

    sheet = pd.read_csv(
        io.BytesIO(text.encode() + b"\n"),
        sep=delimiter,
        names=range(max(map(len, split(lines))) + 1),
        index_col=False,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    above = next((i for i, line in enumerate(lines) if is_value(line.strip())), 0)
    comments = [match[1].strip() for match in map(_COMMENT.match, head[:above]) if match]
    comment = split(comments[-1:])[0] if comments else None
    return frame_of(sheet.to_numpy(object), file.name, "," if delimiter == ";" else "", comment)
