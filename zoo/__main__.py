"""``python -m zoo`` is ``dgl-gt``."""

from zoo.cli import main

if __name__ == "__main__":
    main()
