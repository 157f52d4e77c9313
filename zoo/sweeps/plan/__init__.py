"""From a request to its runs, with all that is known of them before any training."""
