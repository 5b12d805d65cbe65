"""The likelihood as a PyTensor operation with a gradient."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_funcify

from bayesdisc.arrays import Floats
from bayesdisc.inverse.forward import Forward
from bayesdisc.inverse.likelihood import likelihood


class LogLikelihood(Op):
    """From the values and each observation's sd, to the log likelihood and its two gradients."""

    def __init__(self, forward: Forward) -> None:
        self.forward = forward

    def make_node(self, *inputs: Any) -> Apply:
        vectors = [pt.cast(vector, "float64") for vector in inputs]
        return Apply(self, vectors, [pt.dscalar(), pt.dvector(), pt.dvector()])

    def evaluate(self, values: Floats, sd: Floats) -> tuple[Floats, Floats, Floats]:
        with np.errstate(all="ignore"):
            about = self.forward.linearise(values)
            fit = likelihood(self.forward.experiment.y, about.mean, about.error, sd)
            by_values, by_log_sd = fit.gradients(about)
            return np.array(fit.log), np.nan_to_num(by_values), np.nan_to_num(by_log_sd / sd)

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        for cell, value in zip(output_storage, self.evaluate(*inputs), strict=True):
            cell[0] = value

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * gradient for gradient in outputs[1:]]

    if not hasattr(Op, "pullback"):  # its name before PyTensor 3
        L_op: Any = pullback


@numba_funcify.register(LogLikelihood)
def _for_numba(op: LogLikelihood, **_: Any) -> Any:
    """PyTensor would call back into Python just so, but with a warning at each compilation."""
    import numba

    evaluate = op.evaluate

    @numba.njit
    def call(values: Floats, sd: Floats) -> tuple[Floats, Floats, Floats]:
        with numba.objmode(log="float64[:]", by_values="float64[:]", by_sd="float64[:]"):
            log, by_values, by_sd = evaluate(values, sd)
            log = log.reshape(1)
        return np.array(log[0]), by_values, by_sd

    return call
