"""The inputs that drive an equation while it is run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesdisc.arrays import Floats
from bayesdisc.data import roles
from bayesdisc.data.clock import count, same_unit
from bayesdisc.data.conditions import Space, finite_numbers, on_grid, rising_times
from bayesdisc.data.replicates import averaged
from bayesdisc.data.sources import gather, is_dataset, listing, load
from bayesdisc.data.table import Clock
from bayesdisc.errors import InputError


@dataclass(frozen=True)
class Signal:
    """An input's samples. A constant has two, at minus and plus infinity."""

    t: Floats  # (samples,)
    values: Floats  # (samples, *space)

    def curve(self, order: int) -> Callable[[Any], Floats]:
        """Its derivative of this order, as a function from times (n,) to values (n, *space)."""
        from scipy.interpolate import CubicSpline, PPoly

        t = np.nan_to_num(self.t, posinf=1.0, neginf=0.0)
        if is_switched(np.diff(self.values, axis=0).ravel(), self.values):
            return PPoly(self.values[None, :-1], t).derivative(order)
        return CubicSpline(t, self.values).derivative(order)


def is_switched(changes: Floats, values: Floats) -> bool:
    """Whether an input holds each value until its next sample.

    It does if it is mostly still, and not just a smooth signal rounded to many small steps.
    """
    jumps = np.abs(changes[changes != 0])
    return len(jumps) <= len(changes) / 2 and not (len(jumps) and jumps.max() < np.ptp(values) / 8)


def _constant(values: Floats) -> Signal:
    return Signal(np.array([-np.inf, np.inf]), np.array([values, values]))


def check_span(signals: dict[str, Signal], names: Sequence[str], begin: float, end: float) -> int:
    """How many samples the most finely sampled of these inputs has from `begin` to `end`."""
    samples, slack = 0, 1e-9 * (end - begin)
    for name in names:
        if name not in signals:
            raise InputError(
                f"The equations use the input {name!r}, but `inputs` does not give it"
                f"{f' (it has {listing(list(signals))})' if signals else ''}. Pass a table with a "
                f"time column and {name!r}, or a constant, as in {{{name!r}: 0.0}}."
            )
        t = signals[name].t
        if not len(t) or t[0] > begin + slack or t[-1] < end - slack:
            given = f"t = {t[0]:.10g} to {t[-1]:.10g}" if len(t) else "no times"
            raise InputError(
                f"Expected the input {name!r} to span t = {begin:.10g} to {end:.10g}, but it "
                f"covers {given}. Extend the inputs, or shorten `t`."
            )
        samples = max(samples, int(((t >= begin) & (t <= end)).sum()))
    return samples


def read_inputs(inputs: Any, clock: Clock, space: Space) -> dict[str, Signal]:
    """Inputs by name, from a table or Dataset with a time column, or a dict of constants."""
    inputs = load(inputs)
    if inputs is None:
        return {}
    if space and is_dataset(inputs):
        return {str(name): _field_signal(a, clock, space) for name, a in inputs.data_vars.items()}
    if isinstance(inputs, Mapping) and not any(np.ndim(value) for value in inputs.values()):
        shape = tuple(map(len, space.values()))
        return {
            name: _constant(np.full(shape, finite_numbers(value, f"the input {name}")))
            for name, value in inputs.items()
        }
    sheet = gather(inputs)
    time = _time_among(sheet.columns, clock)
    if time is None:
        raise InputError(
            f"Expected `inputs` to have the time column {clock.column!r}, but it has "
            f"{listing(list(sheet.columns))}. Add the times at which the inputs were taken."
        )
    times, unit = roles.time_values(sheet, time, list(sheet.columns))[0], sheet.units.get(time)
    if times.dtype.kind == "f" and unit and clock.unit and not same_unit(unit, clock.unit):
        raise InputError(
            f"Expected the times of `inputs` in {clock.unit}, like the data's, but they are in "
            f"{unit}. Convert them."
        )
    t = count(times, clock)
    signals = {}
    for name, column in sheet.columns.items():
        if name != time and roles.holds_numbers(column):
            signal = sampled(t, roles.numbers(sheet, name))
            flat = signal.values.reshape(-1, *(1 for _ in space))
            signals[name] = Signal(signal.t, flat * np.ones([len(x) for x in space.values()]))
    return signals


def _time_among(names: Iterable[Any], clock: Clock) -> str | None:
    spellings = {str(name).lower(): str(name) for name in names} | {str(n): str(n) for n in names}
    wanted = (clock.column, clock.column.lower(), "t", "time")
    return next((spellings[name] for name in wanted if name in spellings), None)


def sampled(t: Floats, values: Floats) -> Signal:
    """The signal through the filled cells, with replicates averaged."""
    filled = np.flatnonzero(np.isfinite(t) & np.isfinite(values))
    filled = filled[np.argsort(t[filled])]
    rows, means, _ = averaged(t[filled], values[filled])
    return Signal(t[filled[rows]], means)


def _field_signal(array: xr.DataArray, clock: Clock, space: Space) -> Signal:
    time = _time_among(array.dims, clock) or "t"
    values = on_grid(array.drop_vars(time, errors="ignore"), space, time, f"the input {array.name}")
    values = np.moveaxis(values, -1, 0) * np.ones([len(x) for x in space.values()])
    if time not in array.dims:
        return _constant(values[0])
    return Signal(rising_times(array[time].values, clock), values)
