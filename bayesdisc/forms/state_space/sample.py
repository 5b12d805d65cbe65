"""A part of a long record, on which the search for a first answer costs little."""

import numpy as np

from bayesdisc.data.table import Table

ROWS = 12_288
_STRETCHES = 12


def sample_of(table: Table, reach: float) -> tuple[Table, int]:
    """Evenly spread stretches, and their stride: a record smooth over a long `reach` is thinned."""
    size = len(table.t)
    stride = int(np.clip(reach / 3, 1, size // ROWS))
    firsts = np.arange(_STRETCHES) * (size // _STRETCHES)
    rows = (firsts[:, None] + stride * np.arange(ROWS // _STRETCHES)).ravel()
    run = table.run[rows]
    starts = np.flatnonzero(
        (np.diff(run, prepend=-1) > 0) | (np.diff(rows, prepend=0) > 2 * stride)
    )
    return table.part(rows, starts), stride
