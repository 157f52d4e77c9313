"""Files as people save them give what a clean one gives, or a message that names the cause."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.preprocessing import scale

from dgl_gt_datasets.tables import read_tables

CLEAN = "id,label,size,kind\n1,b,1234.5,x\n2,a,-0.25,y\n3,,7,x\n"
FRAME = {"id": [1, 2, 3], "label": ["b", "a", None], "size": [1234.5, -0.25, 7.0], "kind": ["x", "y", "x"]}
SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "points between thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "currency": CLEAN.replace("1234.5", "€1 234.50").replace("-0.25", "($0.25)"),
    "percent": CLEAN.replace("-0.25", "\N{MINUS SIGN}25 %"),
    "header case and spaces": CLEAN.replace("id,label", " ID , Label"),
    "padded cells": CLEAN.replace(",", " , "),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "\ufeffCustomers, by id; March\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("3,,", "id,label,size,kind\n3,,"),
    "row numbers": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    "quoted": '"id","label","size","kind"\n"1","b","1234.5","x"\n"2","a","-0.25","y"\n"3","","7","x"\n',
}


@pytest.fixture
def check(read_nodes, fit_all):
    def run(source):
        data, _, _ = fit_all(read_nodes(source))
        assert (data.labels.tolist(), data.class_names) == ([1, 0, -1], ("a", "b"))
        expected = np.column_stack([scale(FRAME["size"]), [1, 0, 1], [0, 1, 0]])
        np.testing.assert_allclose(data.features, expected, rtol=1e-6)

    return run


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(check, save, form):
    check(save(SAVED[form]))


def test_gzip_parquet_and_frames_read_alike(check, save, tmp_path):
    check(save(gzip.compress(CLEAN.encode()), "nodes.csv.gz"))
    check(save(gzip.compress(SAVED["tabs"].encode()), "nodes[1].tsv.gz"))
    indexed = pd.DataFrame(FRAME).set_index("id")
    indexed.to_parquet(tmp_path / "nodes.parquet")
    frame = pl.DataFrame(FRAME)
    for source in (str(tmp_path / "nodes.parquet"), frame, frame.lazy(), pd.DataFrame(FRAME), indexed):
        check(source)


def test_parts_may_be_empty_partitioned_and_differ_in_type(check, tmp_path):
    frame = pl.DataFrame(FRAME).drop("kind")
    last = frame[2:].cast({"size": pl.Int32}).with_columns(label=None)
    for name, part in {"kind=x/0": frame[:1], "kind=x/1": frame[:0], "kind=x/2": last, "kind=y/0": frame[1:2]}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        part.write_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").touch()
    check(tmp_path)
    frame.drop("size").write_parquet(tmp_path / "kind=y/1.parquet")
    with pytest.raises(ValueError, match=r"parts of .* differ.*'size'"):
        check(tmp_path)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "n.csv", "is empty"),
        ("id,x", "n.csv", "has no rows"),
        ("node,x\n1,2\n", "n.csv", "no column 'id'.*2 columns: 'node', 'x'"),
        ("id,x,x\n1,2,3\n", "n.csv", "more than one column named 'x'"),
        ("id,^x$\n1,2\n", "n.csv", "name cannot be like"),
        ("Id,ID\n1,2\n", "n.csv", "may mean any of 'Id', 'ID'"),
        ("id,x\n1,2\n2\n3,4,5\n", "n.csv", "2 rows without the first line's 2 fields, such as row 2 with 1"),
        ('id,x\n1,"open\n2,b\n', "n.csv", "never closed"),
        ("id,x\n1,é\n".encode("cp1252"), "n.csv", r"not UTF-8 text \(line 2\)"),
        ("id,x\n1,2\n".encode("utf-16"), "n.csv", "not UTF-8"),
        ('id,x\n1,"1,234"\n2,5\n', "n.csv", "decimals or thousands, such as '1,234'"),
        ("id;x\n1;1.234\n2;5\n", "n.csv", "decimals or thousands, such as '1.234'"),
        ("id,x\n1,01/02/2024\n2,03/04/2024\n", "n.csv", "dates.*such as '01/02/2024'"),
        (CLEAN, "n.parquet", r"cannot read .*n\.parquet"),
        (CLEAN, "n.xlsx", "Save it as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "n.csv.gz", "cannot read the node table"),
    ],
)
def test_bad_files_name_the_cause(read_nodes, fit_all, save, content, name, message):
    with pytest.raises((ValueError, OSError), match=message):
        fit_all(read_nodes(save(content, name)))


@pytest.mark.parametrize(
    ("content", "mean"),
    [("id;x;y\n1;1.234;0,5\n2;2;1\n", 618), ("id;x;y\n1;1,234;0,5\n2;2;1\n", 1.617), ("id,x\n1,1.234\n2,2\n", 1.617)],
)
def test_the_rest_of_the_file_settles_an_ambiguous_number(read_nodes, fit_all, save, content, mean):
    assert fit_all(read_nodes(save(content)))[1].columns[0].mean == pytest.approx((mean,))


def test_things_that_are_no_table(read_nodes, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_nodes(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="without Parquet files"):
        read_nodes(tmp_path)
    with pytest.raises(ValueError, match="got list"):
        read_nodes([1, 2])
    with pytest.raises(ValueError, match="one type a column"):
        read_nodes(pd.DataFrame({"id": [1, "a"]}))
    with pytest.raises(ValueError, match="edge table is needed"):
        read_tables(pl.DataFrame(FRAME))


def test_a_file_rewritten_after_reading_is_refused(read_nodes, fit_all, tmp_path):
    pl.DataFrame(FRAME).write_parquet(tmp_path / "n.parquet")
    tables = read_nodes(tmp_path / "n.parquet")
    pl.DataFrame(FRAME)[1:].write_parquet(tmp_path / "n.parquet")
    with pytest.raises(ValueError, match="changed while it was in use"):
        fit_all(tables)


def test_an_encoding_needs_no_polars():
    code = "import sys; from dgl_gt_datasets.tables import TableEncoding; assert 'polars' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_cell_of_one_column_never_rescales_another(read_nodes, fit_all, save):
    content = 'id,tags,price,label\n1,"1,2",1.000,2.125\n2,{},3.000,3.375\n3,{},2.000,4.625\n'
    for others, options in (("yz", {}), ("34", {"ignore": "tags"}), ("34", {"decimal": "."})):
        data, encoding, _ = fit_all(read_nodes(save(content.format(*others)), **options))
        assert (data.labels[:, 0].tolist(), encoding.columns[-1].mean) == ([2.125, 3.375, 4.625], (2,))
    with pytest.raises(ValueError, match=r"column 'price' .* such as '1\.000'.*`decimal`"):
        read_nodes(save(content.format(3, 4)))
    with pytest.raises(ValueError, match="decimals or thousands"):
        read_nodes(save("id;version;price\n1;1.2;1,250\n2;1.3;2,500\n"))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("id,x,y\n1,1.000,1\n2,3.000,2\n", 'id,x,y\n1,4.000,"1,5"\n'),
        ("id;x;y\n1;1.000;0,5\n2;3.000;1\n", "id;x;y\n1;4.000;1\n"),
    ],
)
def test_a_later_file_has_the_decimal_mark_of_the_first(read_nodes, fit_all, save, first, later):
    encoding = fit_all(read_nodes(save(first)))[1]
    assert read_nodes(save(later), **encoding.read_options).encode(encoding)[0].features[0, 0] == 2
    with pytest.raises(ValueError, match="decimals or thousands"):
        read_nodes(save("id;x;y\n1;4.000;1\n2;0,5;1\n3;0.5;1\n"), **encoding.read_options)
