"""What predicting links adds to a model of nodes: the structure around a pair, non-edges, candidates and a head."""
