"""The weak form: equations averaged over smooth windows, for time series and fields alike.

A record is cut into `pieces`. Each is put on a smooth grid (`resample`, `spectrum`, `patch`), and
cut again into `block`s, which turn terms into whitened rows. `windows` adds the blocks up.
"""
