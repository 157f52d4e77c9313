"""What is fitted on a table's training rows and saved with a model. Plain data: it needs no table library."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from dgl_gt.data.dataset import Metric, Task

ClassValue = str | int | float | bool
_FORMAT = 2  # format 1 has the same form, without date formats and the later read options


@dataclass(frozen=True)
class ColumnEncoding:
    """How one column becomes features.

    Attributes:
        mean, std: an entry for a number or a date, and an entry an element for a list.
        categories: the values that have a 0/1 feature of their own.
        pooled: whether one more feature stands for every other category.
        flags_missing: whether a last feature is 1 where the cell is missing.
        date_format: how to read dates that leave day and month open.
    """

    name: str
    kind: Literal["number", "date", "list", "category"]
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    pooled: bool = False
    flags_missing: bool = False
    date_format: str | None = None

    @property
    def width(self) -> int:
        return len(self.mean) + len(self.categories) + self.pooled + self.flags_missing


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

    @property
    def width(self) -> int:
        """The number of features. A table without usable columns has one, which is constant."""
        return max(1, sum(column.width for column in self.columns))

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
