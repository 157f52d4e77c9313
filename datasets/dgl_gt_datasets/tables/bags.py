"""Columns of free text, or of tags, as bags of words."""

import numpy as np
import polars as pl

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.encoding import ColumnEncoding

_PATTERNS = {"words": r"\w+", "tags": r"""[^;|,\[\]{}'"]+"""}
_RARE = 2000  # a word must be in one row of so many, and in two rows


def _split(column: pl.Series, kind: str) -> pl.DataFrame:
    """A "row" and a "word" for each word or tag of each cell, in lower case."""
    if isinstance(column.dtype, pl.List | pl.Array):
        parts = column.cast(pl.List(pl.String))
    else:
        parts = cells.text(column).str.normalize("NFKC").str.extract_all(_PATTERNS[kind])
    frame = pl.DataFrame({"word": parts}).with_row_index("row").filter(pl.col("word").list.len() > 0).explode("word")
    return frame.with_columns(pl.col("word").str.strip_chars().str.to_lowercase()).filter(pl.col("word") != "")


def kind_of_text(values: pl.Series) -> str | None:
    """``"tags"`` or ``"words"`` if these distinct texts are made of such, and None for names, ids and categories."""
    values = values.gather_every(1 + len(values) // 20_000)
    if values.str.contains(r"[;|,]").mean() > 0.25:  # type: ignore[operator]
        tags = _split(values, "tags")
        if 2 * tags["word"].n_unique() <= len(tags) and tags["word"].n_unique() < len(values):
            return "tags"
    length = (values.str.count_matches(r"\S+").sum()) / len(values)
    is_made_of_few = length >= 1.5 and 2 * _split(values, "words")["word"].n_unique() <= len(values)
    return "words" if length >= 3 or is_made_of_few else None


def fit_bag(column: pl.Series, kind: str, most: int) -> ColumnEncoding | None:
    """A feature for each of the ``most`` common words that are neither rare nor in every row, if there are any."""
    found = _split(column, kind).unique()
    rows = len(column) if kind == "tags" else found["row"].n_unique()  # an empty cell says that no tag applies
    tally = found["word"].value_counts().filter(pl.col("count").is_between(max(2, rows // _RARE), rows - 1))
    words = tally.sort(["count", "word"], descending=[True, False])["word"].head(most)
    return ColumnEncoding(column.name, kind, categories=tuple(sorted(words))) if len(words) else None  # type: ignore[arg-type]


def ones(column: pl.Series, encoding: ColumnEncoding) -> tuple[np.ndarray, np.ndarray]:
    """The row and the feature of each known word, once a row."""
    known = pl.DataFrame({"word": encoding.categories}).with_row_index("feature")
    found = _split(column, encoding.kind).join(known, on="word").select("row", "feature").unique()
    return found["row"].to_numpy(), found["feature"].to_numpy().astype(np.int64)
