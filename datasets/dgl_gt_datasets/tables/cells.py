"""What the cells of a column mean: text, numbers or lists, whether typed (Parquet) or spelled (CSV)."""

import polars as pl

from dgl_gt.data.labels import MISSING_WORDS, TRUTH
from dgl_gt_datasets.tables.names import count

_EXPONENT = r"([eE][+-]?\d+)?$"
_POINT_STYLE = r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?" + _EXPONENT  # 1,234.5
_COMMA_STYLE = r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?" + _EXPONENT  # 1.234,5
_EITHER_STYLE = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 and 1.234
_OTHER = {".": ",", ",": "."}


def text(column: pl.Series) -> pl.Series:
    """Each cell as text without surrounding spaces, null where empty. The float 7.0 reads as ``"7"``."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Duration):
        raise ValueError(f"column {column.name!r} holds {column.dtype}, but must hold one number or text a row.")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_integer():
        return column.cast(pl.String)
    return column.cast(pl.String).str.strip_chars().replace("", None)


def words(column: pl.Series) -> pl.Series:
    """``text``, and null also where a cell says that it is missing, as ``NA`` does."""
    cells = text(column)
    return cells.set(cells.str.to_lowercase().is_in(MISSING_WORDS).fill_null(False), None)


def decimal_mark(frame: pl.DataFrame, separator: str, given: str | None) -> str | None:
    """The decimal mark of these columns of a text file: the ``given`` one, or the one that their numbers show.

    If they do not settle it: None, with which ``1.234`` is read as usual and ``1,234`` is an error, or "?", with
    which both are. Spreadsheets write semicolons where a comma marks decimals, so that is for such files.
    A mark that is unusual for the separator decides only in a column most of whose marked numbers show it.
    """
    marked = [_bare(column.filter(column.str.contains("[.,]"))) for column in frame if is_numeric(column.head(1000))]
    unclear = [cells.str.contains(_EITHER_STYLE) for cells in marked]
    shown = {
        mark: [(cells.str.contains(style) & ~either).sum() for cells, either in zip(marked, unclear, strict=True)]
        for mark, style in ((",", _COMMA_STYLE), (".", _POINT_STYLE))
    }
    usual, seen = "," if separator == ";" else ".", [mark for mark in shown if any(shown[mark])]
    if not given and len(seen) != 1:
        only_points = any(map(len, marked)) and not any(cells.str.contains(",").any() for cells in marked)
        return "?" if separator == ";" else "." if only_points else None
    mark = given or seen[0]
    for cells, either, agree, differ in zip(marked, unclear, shown[mark], shown[_OTHER[mark]], strict=True):
        thousands = cells.filter(either & cells.str.contains(usual, literal=True))
        if either.any() and (differ or (not given and mark != usual and len(thousands) > agree)):
            raise _unclear_mark(cells.filter(either))
    return mark


def _unclear_mark(cells: pl.Series) -> ValueError:
    return ValueError(
        f"column {cells.name!r} has {count(len(cells), 'number')} whose mark may separate decimals or thousands, such "
        f"as {cells[0]!r}. Name the decimal mark with `decimal` ('.' or ','), and keep to it within a column."
    )


def _bare(cells: pl.Series) -> pl.Series:
    """Numbers without currency and percent signs or spaces between thousands, and with a plain minus sign."""
    cells = cells.str.replace_all(r"^\s+|\s*\p{Sc}\s*|\s*%?\s*$", "").str.replace("\N{MINUS SIGN}", "-")
    return cells.str.replace_all(r"[\s'\x{2019}](\d{3})", "$1").str.replace(r"^\(([\d.,]+)\)$", "-$1")


def numbers(column: pl.Series, mark: str | None) -> pl.Series:
    """Float64, null or NaN where a cell is missing or is no number. True and yes are 1, and 12% is 0.12."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    cells = text(column)
    plain = cells.cast(pl.Float64, strict=False)
    if mark in (".", None) and plain.null_count() == cells.null_count():
        return plain
    bare = _bare(cells).str.to_lowercase().replace(TRUTH)
    unclear = bare.filter(bare.str.contains(_EITHER_STYLE) & (bare.str.contains(",") | (mark == "?")))
    if mark in ("?", None) and len(unclear):
        raise _unclear_mark(unclear)
    cell = pl.col("bare")
    point = pl.when(cell.str.contains(_POINT_STYLE)).then(cell.str.replace_all(",", ""))
    comma = pl.when(cell.str.contains(_COMMA_STYLE)).then(cell.str.replace_all(r"\.", "").str.replace(",", "."))
    value = pl.coalesce(*((comma, point) if mark == "," else (point, comma)), cell).cast(pl.Float64, strict=False)
    value = pl.when("percent").then(value / 100).otherwise(value)
    return pl.DataFrame({"bare": bare, "percent": cells.str.ends_with("%")}).select(value.alias(column.name))[:, 0]


def lists(column: pl.Series) -> pl.Series:
    """Lists of numbers, typed or spelled ``[1, 2]`` or ``[1 2]``. Null where a cell is no such list."""
    if isinstance(column.dtype, pl.List | pl.Array):
        inner = column.dtype.inner
        if not (inner.is_numeric() or inner in (pl.Boolean, pl.Null)):
            return pl.Series(column.name, [None] * len(column), pl.List(pl.Float64))
        return column.cast(pl.List(pl.Float32 if inner == pl.Float32 else pl.Float64))
    element = r"([+-]?([\d.]+(e[+-]?\d+)?|inf|infinity)|nan|null|none)"
    inside = text(column).str.extract(rf"(?i)^\[\s*(({element}([\s,]+{element})*)?)\s*\]$")
    return inside.str.extract_all(r"[^\s,]+").cast(pl.List(pl.Float64), strict=False)


def unread(column: pl.Series, values: pl.Series) -> pl.Series:
    """Boolean: the cells that are not missing, yet gave none of ``values``."""
    if column.dtype.is_nested() or values.null_count() == column.null_count():
        return values.is_null() & column.is_not_null()
    return values.is_null() & words(column).is_not_null()


def loose(cells: pl.Series) -> pl.Series:
    """Text on which other spellings of one value agree: ``1.0`` and ``1``, ``TRUE`` and ``true``."""
    cells = cells.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")
    return cells.str.replace(r"^(-?\d+)[.,]0+$", "$1").replace(TRUTH)


def alike(names: pl.Series) -> list[str]:
    """Those of these distinct texts that may be spellings of one value."""
    return names.filter(loose(names).is_duplicated()).to_list()


def is_numeric(column: pl.Series) -> bool:
    """Whether a column holds truth values alone, or mostly numbers. ``02134`` is a code, not a number."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)
    present = words(column).drop_nulls()
    if present.str.contains(r"^0\d+$").any():
        return False
    read = numbers(present, ".").is_not_null()
    return read.all() or 2 * (read & present.str.contains(r"\d")).sum() > len(present)


def indices(cells: pl.Series, known: tuple[str, ...]) -> pl.Series:
    """The index in ``known`` of each text, or else of the only known value that it is another spelling of, or null."""
    names = pl.Series(known, dtype=pl.String)
    places = pl.Series(range(len(known)), dtype=pl.Int64)
    exact = cells.str.normalize("NFC").replace_strict(names, places, default=None, return_dtype=pl.Int64)
    if exact.null_count() == cells.null_count():
        return exact
    clear = loose(names).is_unique()
    close = loose(cells).replace_strict(
        loose(names).filter(clear), places.filter(clear), default=None, return_dtype=pl.Int64
    )
    return exact.zip_with(exact.is_not_null(), close)
