"""What is predicted: a row a node, or a row a graph."""
