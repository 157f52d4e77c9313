"""The ``dgl-gt`` command. Each subcommand imports what it needs when it runs, so that ``--help`` is quick."""

import os
import signal
import sys

import typer

from zoo.cli import commands
from zoo.cli.sweep import sweep
from zoo.runs.errors import is_out_of_memory

app = typer.Typer(
    help="Graph transformers that train on a small sample of a graph and run on the whole graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(commands.list_names)
for command in (commands.doctor, commands.info, commands.train, commands.evaluate, commands.predict, sweep):
    app.command()(command)


def main() -> None:
    """Run the command. What a user can mend ends in one message and the exit status 1."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's own large tensors
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (ValueError, OSError, MemoryError, FloatingPointError) as error:
        sys.exit(f"Error: {str(error) or type(error).__name__}")
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(f"Error: out of memory. Use a smaller fraction or a narrower model. ({error})")
