"""Telling kinds of failure apart, without importing torch."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports a failed allocation as a ``RuntimeError``, which only its text tells from others."""
    return isinstance(error, MemoryError) or any(
        text in str(error) for text in ("can't allocate memory", "out of memory", "size calculation overflowed")
    )
