import polars as pl
import pytest
import torch

from dgl_gt_datasets.tables import read_tables


@pytest.fixture
def save(tmp_path):
    """Write text or bytes exactly as given, and return the path."""

    def write(content, name="nodes.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def read_nodes():
    """Read a node table without edges. A dict of columns gets the ids 0, 1, ..., so that rows keep their order."""

    def read(nodes, **options):
        if isinstance(nodes, dict):
            nodes = pl.DataFrame(nodes).with_row_index("id")
        return read_tables(nodes, pl.DataFrame({"source": [], "target": []}), **options)

    return read


@pytest.fixture(scope="session")
def fit_all():
    """Fit on every node and encode: the data set, the encoding, and all notes as one text."""

    def run(tables):
        encoding = tables.fit(torch.arange(len(tables.ids)))
        data, notes = tables.encode(encoding)
        return data, encoding, "\n".join([*tables.notes, *encoding.notes, *notes])

    return run
