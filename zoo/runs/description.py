"""What a checkpoint says of its pipeline."""

from dataclasses import dataclass, field
from typing import Any

from dgl_gt.data.dataset import Level, Metric, Task


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a pipeline reads and predicts, as plain JSON.

    Attributes:
        featureless: it was trained on one constant feature.
        context: the options of its ``Context``, if it has one.
        sparse, known_labels, projection: likewise those of its ``SparseColumns``, ``KnownLabels`` and ``Projection``s.
        edges, links: likewise those of its ``EdgeColumns`` and its ``LinkModel``.
        reads_edges: its networks get the edges' columns.
        ranks: the number of columns that its ``Ranks`` reads.
        tables: its ``TableEncoding``, if it was trained on tables.
        mean_degree: that of the graph it was made for: the training sample, or with context features the whole graph.
        run: the data set's name, the run's settings and its ``Seen`` rows, from which ``evaluate`` finds held-out rows.
    """

    in_feats: int
    level: Level
    task: Task
    metric: Metric
    num_classes: int
    class_names: list[str] = field(default_factory=list)
    positive_class: int | None = None
    featureless: bool = False
    context: dict[str, Any] | None = None
    sparse: dict[str, Any] | None = None
    known_labels: dict[str, Any] | None = None
    projection: dict[str, Any] | None = None
    edges: dict[str, Any] | None = None
    links: dict[str, Any] | None = None
    reads_edges: bool = False
    ranks: int = 0
    tables: dict[str, Any] | None = None
    mean_degree: float | None = None
    run: dict[str, Any] = field(default_factory=dict)
