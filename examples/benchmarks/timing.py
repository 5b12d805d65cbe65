"""How the benchmarks time things, and print what they found."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd


def seconds(call: Callable[[], object], budget: float = 1.0, warm: bool = False) -> float:
    """The best wall time of up to 15 calls, within `budget`. Unless `warm`, one more goes first."""
    if not warm:
        call()
    times: list[float] = []
    while len(times) < 15 and sum(times) < budget:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def process_seconds(*arguments: str, **options: object) -> float:
    """The wall time of a new Python process with these arguments, start-up and imports included."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)
    return time.perf_counter() - began


def report(rows: list[dict[str, object]], name: str, out: Path) -> pd.DataFrame:
    """Print the rows as a table, and save it as `name`.csv."""
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.4g}".format, na_rep="-"), flush=True)
    table.to_csv(out / f"{name}.csv", index=False)
    return table
