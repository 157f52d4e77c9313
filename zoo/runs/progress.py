"""Progress bars and notes, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator


def printable(text: str) -> str:
    """Text from a user's file, with terminal codes spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_notes(notes: Iterable[str]) -> None:
    """Print each note on a line."""
    for note in notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


@contextlib.contextmanager
def progress_bar(
    title: str, total: int | None, show: bool, percent: bool = False
) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that takes the amount done and a short status. With ``percent`` it shows the time left."""
    if not show:
        yield lambda done, status: None
        return
    from rich import progress
    from rich.console import Console

    if (console := Console(stderr=True)).is_jupyter:  # where rich needs ipywidgets, and tqdm writes plain text
        from tqdm import tqdm

        with tqdm(desc=title, total=total, mininterval=0.25, miniters=0) as line:

            def update(done: float, status: str) -> None:
                line.set_postfix_str(status, refresh=False)
                line.update(round(done) - line.n)

            yield update
        return
    amount = (
        [progress.TaskProgressColumn(), progress.TimeRemainingColumn()] if percent else [progress.MofNCompleteColumn()]
    )
    status = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(24), *amount, progress.TimeElapsedColumn(), status
    with progress.Progress(title, *columns, console=console, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, status: bar.update(task, completed=done, description=status)
