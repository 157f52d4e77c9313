"""What is done of a sweep, on disk, and which of it still holds."""
