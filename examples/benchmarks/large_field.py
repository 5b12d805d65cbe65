"""A field that is generated as it is read, fitted on Dask clusters of one and of two workers."""

import resource
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster

import bayesdisc as bd

TRUTH = {"u_x": -0.8, "u_y": 0.5, "u_xx": 0.002, "u_yy": 0.002}
LIBRARY = bd.polynomials(2) + bd.derivatives(2, 1)
STEP, NOISE = 0.05, 0.2


def waves(block_info=None):
    """Thirty plane waves that drift and decay by TRUTH, with noise, in one chunk."""
    box = block_info[None]["array-location"]
    t, x, y = (STEP * np.arange(*ends)[:, None] for ends in box)
    kx, ky, phase = np.random.default_rng(0).uniform(-3, 3, (3, 30))
    rate = 1j * (TRUTH["u_x"] * kx + TRUTH["u_y"] * ky) - TRUTH["u_xx"] * (kx**2 + ky**2)
    clean = (np.exp(rate * t + 1j * phase)[:, None] * np.exp(1j * kx * x)) @ np.exp(1j * ky * y).T
    rng = np.random.default_rng([start for start, _ in box])
    return clean.real / 4 + NOISE * rng.standard_normal(clean.shape)


def lazy_field(side):
    chunks = da.core.normalize_chunks(125, (side,) * 3)
    values = da.map_blocks(waves, chunks=chunks, meta=np.empty((0, 0, 0)))
    return xr.Dataset({"u": (tuple("txy"), values)}, dict.fromkeys("txy", STEP * np.arange(side)))


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main(small: bool, out: Path) -> None:
    field = lazy_field(60 if small else 1000)
    for workers in (1,) if small else (2, 1):
        options = {"host": "127.0.0.1", "dashboard_address": None}
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, **options)
        with cluster, Client(cluster) as client:
            start = time.perf_counter()
            result = bd.discover(field, LIBRARY, seed=0)
            seconds, peak = time.perf_counter() - start, client.run(peak_gigabytes)
        print(bd.equations(result))
        print(
            f"{field.u.size:,} values, {workers} workers: {seconds:.0f} s, "
            f"at most {max(peak.values()):.2f} GB per worker\n"
        )


if __name__ == "__main__":
    main(False, Path())
