"""The table of results, its figures, and the page that holds them."""
