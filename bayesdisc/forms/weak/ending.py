"""The field at the end of its record, from which a forecast starts."""

import numpy as np

from bayesdisc.data.excerpt import FRAMES, excerpt
from bayesdisc.data.field import Field
from bayesdisc.forms.base import Labelled
from bayesdisc.forms.weak.layout import smoothed
from bayesdisc.forms.weak.patch import Patch, filled, noise_variance
from bayesdisc.forms.weak.spectrum import content
from bayesdisc.forms.weak.stencils import along, stencil
from bayesdisc.system import System


def end_record(field: Field, system: System) -> Labelled:
    """The last frame of the last run, smoothed; nothing if it is too large to keep."""
    grid = excerpt(field, last=FRAMES).grids[-1]
    if len(field.axes) == 1 or grid.shape[2:] != field.grids[-1].shape[2:]:
        return {}
    frames, errors = [], []
    for state in system.states:
        raw = Patch(grid.coordinates, grid.values[state.name][-1:], np.ones((1,) * len(grid.shape)))
        variance = float(noise_variance([raw])[0])
        patch, holes = filled(raw)
        if holes is not None and holes.all():
            return {}
        values, (t, *space) = patch.values[0], patch.coordinates
        cutoffs = np.pi * content(values, variance, 1.0).cutoff / values.shape
        noise = np.sqrt(variance) * np.random.default_rng(0).standard_normal(values.shape)
        last = stencil(t, t[-1:], len(state.axes), widest=5)
        frame, error = (along(last, smoothed(part, cutoffs), 0)[0] for part in (values, noise))
        frames.append(frame if holes is None else np.where(holes[-1], np.nan, frame))
        errors.append(error.std())
    axes = field.axes[1:]
    return {
        "end_time": ((), t[-1]),
        "end_field": (("state", *axes), np.array(frames)),
        "end_field_sd": (("state",), np.array(errors)),
    } | {axis: ((axis,), nodes) for axis, nodes in zip(axes, space, strict=True)}
