"""Where the examples find their data, and leave their results."""

from pathlib import Path

import pandas as pd


def read(name, **options):
    return pd.read_csv(Path(__file__).parent / "data" / name, **options)


def output(name):
    """A path in the folder `run`, below the current one."""
    path = Path("run") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"Writing {path}")
    return path
