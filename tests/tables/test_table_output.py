"""Writing predictions."""

import contextlib
import csv
import gzip

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgl_gt_datasets.tables import check_output_path, write_predictions

IDS = ["007", "7", "NA", "9007199254740993", 'a,"b"\t\n', "=1+1", "-5"]
VECTORS = np.random.default_rng(0).normal(size=(7, 2)).astype(np.float32)
COLUMNS = {"id": pl.Series(IDS), "prediction": np.arange(-3, 4), "embedding": VECTORS}


@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "new/P.TSV", "p.tsv.gz"])
def test_text_comes_back_unchanged_and_quoted(tmp_path, name):
    assert write_predictions(tmp_path / name, COLUMNS, escape_formulas=False) == []
    with (gzip.open if name.endswith(".gz") else open)(tmp_path / name, "rt", newline="") as file:
        delimiter = "\t" if "tsv" in name.lower() else ","
        header, *rows = csv.reader(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)  # unquoted is a float
    assert header == ["id", "prediction", "embedding_0", "embedding_1"]
    assert [row[:2] for row in rows] == [[id, number] for id, number in zip(IDS, range(-3, 4), strict=True)]
    np.testing.assert_array_equal(np.float32([row[2:] for row in rows]), VECTORS)


def test_formulas_are_escaped_and_counted(tmp_path):
    texts = ["@a", "-b", "+1", "-2.5", "c", "\t=d", "\uff1de"] * 2
    columns = {"=id": pl.Series(texts), "prediction": pl.Series(["=x"] * 14, dtype=pl.Categorical)}
    (note,) = write_predictions(tmp_path / "p.csv", columns)
    header, *rows = csv.reader((tmp_path / "p.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["'=id", "prediction"]
    assert rows == [[text, "'=x"] for text in ["'@a", "'-b", "+1", "-2.5", "c", "'\t=d", "'\uff1de"] * 2]
    assert "23 cells" in note


@pytest.mark.parametrize("name", ["p.csv", "p.tsv.gz", "p.parquet"])
def test_only_predictions_are_replaced_unasked(save, tmp_path, name):
    path = save("", name)
    for _ in range(2):
        write_predictions(path, COLUMNS)
    for theirs in ({**COLUMNS, "checked by": pl.Series(IDS)}, {"id": pl.Series(IDS), "score": np.arange(7)}, None):
        write_predictions(path, theirs, overwrite=True) if theirs else save(b"\xff\x00 no table", name)
        before = path.read_bytes()
        with pytest.raises(FileExistsError, match="--overwrite"):
            write_predictions(path, COLUMNS)
        assert path.read_bytes() == before
    with pytest.raises(ValueError, match="would change the input"):
        check_output_path(path, inputs=[path], overwrite=True)


@pytest.mark.parametrize("rows", [0, 7])
def test_parquet_keeps_types(tmp_path, rows):
    write_predictions(tmp_path / "p.parquet", {name: values[:rows] for name, values in COLUMNS.items()})
    table = pq.read_table(tmp_path / "p.parquet")
    assert table.to_pydict() == {name: np.asarray(values)[:rows].tolist() for name, values in COLUMNS.items()}
    assert table.schema.field("embedding").type == pa.large_list(pa.float32())


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_an_interrupted_write_keeps_the_old_file(save, tmp_path, name, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_predictions(save("old", name), COLUMNS, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_paths_and_columns(save, tmp_path):
    (tmp_path / "parts.csv").mkdir()
    for path, inputs, error, message in [
        (tmp_path / "p.xlsx", [], ValueError, "End it in one of"),
        (tmp_path / "parts.csv", [], IsADirectoryError, "is a folder"),
        (save("") / "p.csv", [], NotADirectoryError, "is a file"),
        (save(""), [save("")], ValueError, "would change the input"),
        (tmp_path / "p.parquet", [tmp_path], ValueError, "would change the input"),
    ]:
        with pytest.raises(error, match=message):
            check_output_path(path, inputs=inputs)
    with pytest.raises(ValueError, match="one number of rows"):
        write_predictions(tmp_path / "p.csv", {"a": np.zeros(2), "b": np.zeros(3)})
    with pytest.raises(ValueError, match="more than one column named 'e_0'"):
        write_predictions(tmp_path / "p.csv", {"e_0": np.zeros(7), "e": VECTORS})


@pytest.mark.parametrize(
    ("names", "is_ours"),
    [("source,target,score,source_type,target_type", True), ("id,kind,effect,amount", True), ("id,kind,age", False)],
)
def test_links_and_explanations_are_replaced_unasked(save, names, is_ours):
    with contextlib.nullcontext() if is_ours else pytest.raises(FileExistsError):
        assert write_predictions(save(names + "\n"), COLUMNS)
