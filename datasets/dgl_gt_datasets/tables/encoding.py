"""What is fitted on a table's training rows and saved with a model. Plain data: it needs no table library."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from dgl_gt.data.dataset import Metric, Task

ClassValue = str | int | float | bool
_FORMAT = 2  # format 1 has the same form, without the fields and read options that have defaults


@dataclass(frozen=True)
class ColumnEncoding:
    """How one column becomes features.

    Attributes:
        kind: ``words`` and ``tags`` have a 0/1 feature for each of ``categories`` that a cell holds. ``clock`` is the
            sine and cosine of a time's place in each of ``periods``. ``flag`` reads no cell: it is 1 in all its rows.
        mean, std: an entry for a number or a date, and an entry an element for a list.
        categories: the values that have a 0/1 feature of their own.
        pooled: whether one more feature stands for every other category.
        flags_missing: whether a last feature is 1 where the cell is missing.
        date_format: how to read dates that leave day and month open, or the unit of Unix times.
        table: the type of node, or the relation, whose table has the column. Other rows' features are zero.
        periods: in days.
    """

    name: str
    kind: Literal["number", "date", "list", "category", "words", "tags", "clock", "flag"]
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    pooled: bool = False
    flags_missing: bool = False
    date_format: str | None = None
    table: str = ""
    periods: tuple[int, ...] = ()

    @property
    def is_sparse(self) -> bool:
        """Whether its features are mostly zero. A list is so if it was not centred."""
        return self.kind in ("words", "tags") or (self.kind == "list" and not any(self.mean))

    @property
    def width(self) -> int:
        flags = self.pooled + self.flags_missing + (self.kind == "flag")
        return len(self.mean) + len(self.categories) + 2 * len(self.periods) + flags


@dataclass(frozen=True)
class TableEncoding:
    """Everything needed to turn a later table into the same features and class indices.

    Attributes:
        class_names: a name for each output of the model: the classes, or the label columns.
        class_values: the classes in the label column's own type, to write predictions with. Empty without classes.
        read_options: the keywords with which ``read_tables`` reads a later table the same way.
        notes: what became of each unusual column.
    """

    columns: tuple[ColumnEncoding, ...]
    task: Task
    metric: Metric
    class_names: tuple[str, ...]
    class_values: tuple[ClassValue, ...]
    read_options: dict[str, Any] = field(hash=False)
    notes: tuple[str, ...] = ()
    edge_columns: tuple[ColumnEncoding, ...] = ()

    @property
    def width(self) -> int:
        """The number of features. A table without usable columns has one, which is constant."""
        return max(1, sum(column.width for column in self.columns))

    @property
    def edge_width(self) -> int:
        """The number of edge features, which may be 0."""
        return sum(column.width for column in self.edge_columns)

    @property
    def feature_columns(self) -> list[str]:
        """The name of the column behind each feature: ``""`` for the constant one."""
        return [column.name for column in self.columns for _ in range(column.width)] or [""]

    @property
    def edge_feature_columns(self) -> list[str]:
        """The name of the column behind each edge feature."""
        return [column.name for column in self.edge_columns for _ in range(column.width)]

    def to_json(self) -> dict[str, Any]:
        """A copy made of dicts, lists, strings and numbers."""
        return json.loads(json.dumps({"format": _FORMAT, **asdict(self)}))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "TableEncoding":
        """The inverse of ``to_json``."""
        import pydantic

        if (found := saved.get("format")) not in (1, _FORMAT):
            raise ValueError(f"the table encoding has format {found!r}, not {_FORMAT}. Use the dgl-gt that saved it.")
        try:
            return pydantic.TypeAdapter(cls).validate_python(saved)
        except pydantic.ValidationError as error:
            raise ValueError(f"the saved table encoding is damaged. Train the model again. {error}") from error
