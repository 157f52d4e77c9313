"""DuckDB, which tells how a text file is laid out and reads dates."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import polars as pl


@functools.cache
def _database() -> Any:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "threads": 1})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def select(expression: str, cells: pl.Series, parameters: dict[str, Any]) -> pl.Series:
    """An SQL expression of ``cell``, for each of these cells."""
    with _database().cursor() as cursor:
        cursor.register("cells", cells.alias("cell").to_frame().to_arrow())
        return cursor.sql(f"SELECT {expression} FROM cells", params=parameters).pl()[:, 0].alias(cells.name)


def sniff(lines: list[str], separator: str | None) -> tuple[str, bool] | None:
    """The separator of these lines and whether the first seems a header, or None if they are no table of 2+ columns.

    DuckDB may not skip lines or find comments: it would drop rows that are only short, and ids that hold a ``#``.
    """
    import duckdb

    options = """skip = 0, comment = '', quote = '"', escape = '"', ignore_errors = true"""
    with tempfile.TemporaryDirectory() as folder, _database().cursor() as cursor:
        (sample := Path(folder, "sample.csv")).write_bytes("".join(f"{line}\n" for line in lines).encode())
        query = f"SELECT Delimiter, HasHeader, len(Columns) FROM sniff_csv(?, {options}{', sep = ?' * bool(separator)})"
        try:
            found, has_header, columns = cursor.execute(query, [str(sample), *filter(None, [separator])]).fetchone()
        except duckdb.InvalidInputException:
            return None
    return (found, has_header) if columns > 1 else None
