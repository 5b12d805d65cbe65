"""The posterior's mode and curvature, on a grid that is fine enough."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bayesdisc.arrays import Floats, Mask
from bayesdisc.errors import InputError
from bayesdisc.inverse.attempts import PIECES, best_fit
from bayesdisc.inverse.climb import Hill
from bayesdisc.inverse.density import LEAST_NOISE, NOISE_WIDTH, USUAL_NOISE, Density
from bayesdisc.inverse.experiment import Experiment
from bayesdisc.inverse.forward import MAX_STEPS, Forward, enough_steps
from bayesdisc.inverse.priors import WIDTH, Priors
from bayesdisc.inverse.search import Search
from bayesdisc.solver.grids import FIRST_STEPS

RTOL = 1e-2  # of the first grids; the last one is judged against the noise
CLEAN = 1e-5  # residuals, as a share of the spread
UNEXPLAINED = 0.4  # of the variance: coarse samples hide a false optimum from the other checks
HARMLESS = 0.05  # the solver's error, squared and summed in units of the noise
DISJOINT = 3  # widens the intervals of pieces that do not join up


@dataclass(frozen=True)
class Mode:
    density: Density
    position: Floats
    root: Floats  # of the covariance
    undetermined: Mask  # (unknowns,): bounded only by the width of a guess's prior
    misfits: tuple[str, ...]
    clean: bool  # simulated data: what is left is the error of their solver or of ours

    @property
    def sound(self) -> bool:
        """Whether it is worth refining."""
        return not (self.misfits or self.clean or self.undetermined.any())

    def draws(self, normals: Floats) -> Floats:
        """(dimensions, count), from standard normals of that shape."""
        return self.position[:, None] + self.root @ normals


def find_mode(
    experiment: Experiment, priors: Priors, steps: int | None, solver_error: bool
) -> Mode:
    """Its experiment has more runs than this one if the search had to cut them."""
    _check_enough(experiment, priors)
    search, disjoint = Search(experiment, priors, steps or _first_steps(experiment, priors)), False
    while True:
        found, apart = best_fit(search)
        disjoint |= apart
        experiment, count, z = found.search.experiment, found.search.steps, found.point.z
        priors = found.search.priors.reaching(z)
        # A grid too coarse for the true values holds the search back where it turns unstable.
        if steps or (more := _needed(experiment, priors, z[:, None])) <= count:
            break
        search = Search(experiment, replace(priors, guess=z), min(2 * more, MAX_STEPS))
    count = count if steps else min(count, 2 * more)
    mode = _settle(Density(Forward(experiment, count, solver_error), priors), z)
    mode = mode if steps else _refined(mode, more, solver_error)
    return _doubted(mode) if disjoint else mode


def _doubted(mode: Mode) -> Mode:
    """Whatever parts the pieces acts within them too, and biases the fit by a few of its sds."""
    text = (
        "No one path of these equations follows the data, only short pieces that do not join up. "
        "The equations may lack a term, or the system may be disturbed at random. The intervals "
        f"are {DISJOINT} times wider for it."
    )
    density = replace(mode.density, trust=mode.density.trust / DISJOINT**2)
    return replace(mode, density=density, root=DISJOINT * mode.root, misfits=(text, *mode.misfits))


def _first_steps(experiment: Experiment, priors: Priors) -> int:
    """A poor guess may run off to where the equations are stiff. Short pieces have no time to."""
    count = MAX_STEPS
    with suppress(InputError):
        count = _needed(experiment, priors, priors.guess[:, None])
    if count > PIECES[0] * FIRST_STEPS:
        pieces = Search(experiment, priors, count).in_pieces(experiment.even_cuts(PIECES[0]))
        each = _needed(pieces.experiment, pieces.priors, pieces.priors.guess[:, None])
        count = min(count, int(each * experiment.longest / pieces.experiment.longest))
    return min(2 * count, MAX_STEPS)


def _refined(mode: Mode, count: int, solver_error: bool) -> Mode:
    """On a grid whose error is harmless beside the noise. `count` steps suit the mode itself."""
    experiment, priors, k = (
        mode.density.forward.experiment,
        mode.density.priors,
        mode.density.unknowns,
    )
    normals = np.random.default_rng(0).standard_normal((len(mode.position), 32))
    count = _needed(experiment, priors, mode.draws(normals)[:k]) if mode.sound else count
    checked = replace(mode.density, forward=Forward(experiment, count))
    harm = np.nan_to_num((checked.predict(mode.position[:, None])[1].v ** 2).sum())
    count = int(min(count * np.clip((harm / HARMLESS) ** (1 / 6), 1, 20), MAX_STEPS))
    density = replace(mode.density, forward=Forward(experiment, count, solver_error))
    return _settle(density, mode.position[:k])


def _needed(experiment: Experiment, priors: Priors, z: Floats) -> int:
    """The steps for these cases (unknowns, cases)."""
    return enough_steps(experiment, priors.filled(priors(z).value), RTOL)


def _check_enough(experiment: Experiment, priors: Priors) -> None:
    vague = len(priors.places) - sum(len(unknowns) for unknowns, _ in priors.given)
    if np.isnan(experiment.known_sd).any() and len(experiment.y) < vague + 3:
        raise InputError(
            f"Expected at least {vague + 3} measured values for {vague} unknowns and the noise, "
            f"but got {len(experiment.y)}. Measure more, or give `noise`, `start` or priors."
        )


def _settle(density: Density, z: Floats) -> Mode:
    """Alternate between the values and the noise levels."""
    forward, priors, k = density.forward, density.priors, len(z)
    spread = forward.experiment.spread[density.noisy]
    position = np.append(z, np.zeros(len(spread)))
    for _ in range(20):
        hill = Hill(forward, priors, density.sd(position))
        best = hill.climb(position[:k])
        if not np.isfinite(best.score):
            raise InputError("The solution or its derivatives are not finite at the best fit.")
        root = hill.root(best)
        # Each quantity pays for its share of the fitted values, or its noise would come out low.
        freedom = np.maximum(density.by_quantity(1 - ((best.design @ root) ** 2).sum(axis=1)), 0.5)
        noise = density.noise(position) * np.sqrt(density.by_quantity(best.residuals**2) / freedom)
        levels = np.log(np.maximum(noise / spread, LEAST_NOISE) / USUAL_NOISE)
        change, position = levels - position[k:], np.append(best.z, levels)
        if (abs(change) < 0.01).all():
            break

    experiment = forward.experiment
    shares = best.residuals * density.sd(position) / experiment.spread[experiment.quantity]
    trust, misfits = _misfit(experiment, best.residuals, shares, k)
    clean = bool(abs(shares).max() < CLEAN)
    whole = np.diag(np.append(np.zeros(k), (2 * trust * freedom + NOISE_WIDTH**-2) ** -0.5))
    whole[:k, :k] = hill.root(best._replace(design=np.sqrt(trust) * best.design))
    undetermined = np.linalg.norm(whole[:k], axis=1) > 0.2 * WIDTH * priors.size
    return Mode(
        replace(density, trust=trust),
        position,
        whole,
        undetermined,
        () if clean else misfits,
        clean,
    )


def _misfit(
    experiment: Experiment, residuals: Floats, shares: Floats, unknowns: int
) -> tuple[float, tuple[str, ...]]:
    """The share of the observations that count, if the residuals are more than white noise."""
    faults, trust = [], 1.0
    rho, pairs = experiment.correlation(residuals)
    exact = np.std(residuals) < 0.5 and np.isfinite(experiment.known_sd).all()
    if rho * np.sqrt(pairs) > 3.5 and not exact:
        faults.append(f"neighbouring residuals are correlated ({rho:.2f})")
        trust = max((1 - rho) / (1 + rho), min((unknowns + 5) / len(residuals), 1))
    known = residuals[np.isfinite(experiment.known_sd)]
    if len(known) and np.mean(known**2) > 1 + 6 * np.sqrt(2 / len(known)):
        faults.append(f"the residuals are {np.sqrt(np.mean(known**2)):.3g} times the given noise")
        trust /= np.mean(known**2)
    left = np.mean(shares[np.isnan(experiment.known_sd)] ** 2) if len(known) < len(shares) else 0
    if left > UNEXPLAINED:
        faults.append(
            f"{left:.0%} of the variance is unexplained (give `noise` if it is that large)"
        )
    if not faults:
        return trust, ()
    widened = f" The intervals are {trust**-0.5:.2g} times wider for it." if trust < 1 else ""
    return trust, (
        f"The best fit leaves more than noise: {' and '.join(faults)}. The equations may lack a "
        f"term, or the first guess may be too far off.{widened}",
    )
