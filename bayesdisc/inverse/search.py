"""Find the best fit from a first guess that may be poor."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.errors import InputError
from bayesdisc.inverse.experiment import Experiment
from bayesdisc.inverse.forward import LANES, Forward, Linearised
from bayesdisc.inverse.likelihood import likelihood
from bayesdisc.inverse.priors import Priors
from bayesdisc.progress import progress

HORIZONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)  # shares of each run
PIECES = 32
RESTARTS, SCREENED = 3, 4 * LANES  # per horizon that is screened


class Point(NamedTuple):
    z: Floats
    score: float  # the log density, at fixed noise
    gradient: Floats
    design: Floats  # (observations, unknowns)
    residuals: Floats  # (observations,): in sd


def point(forward: Forward, priors: Priors, z: Floats, sd: Floats) -> Point:
    """An observation of infinite sd is left out."""
    mapped, used = priors(z), np.isfinite(sd)
    about = Linearised(*(part[used] for part in forward.linearise(priors.filled(mapped.value))))
    fit = likelihood(forward.experiment.y[used], about.mean, about.error, sd[used])
    gradient = fit.gradients(about)[0][priors.places] * mapped.stretch + mapped.slope
    design = fit.design(about)[:, priors.places] * mapped.stretch
    score = fit.log + mapped.log_density.sum() if np.isfinite(gradient @ gradient) else -np.inf
    return Point(z, float(score), gradient, design, fit.residuals)


def climb(forward: Forward, priors: Priors, z: Floats, sd: Floats, rounds: int = 60) -> Point:
    """Levenberg and Marquardt's method."""
    best, damping = point(forward, priors, z, sd), 1e-3
    for _ in range(rounds if np.isfinite(best.score) else 0):
        information = best.design.T @ best.design + np.diag(priors.curvature(best.z))
        unit = np.sqrt(np.diag(information))
        scaled = information / unit / unit[:, None] + damping * np.eye(len(z))
        step = np.linalg.solve(scaled, best.gradient / unit) / unit
        # The gain is judged against the misfit that is left, whose scale may be arbitrary.
        if not step @ best.gradient > 1e-5 * min(np.mean(best.residuals**2), 1):
            break
        trial = point(forward, priors, best.z + step, sd)
        if trial.score > best.score:
            best, damping = trial, max(damping / 10, 1e-12)
        else:
            damping = max(8 * damping, 1e-6)
    return best


def correlation(experiment: Experiment, residuals: Floats) -> tuple[float, int]:
    """Between each residual and the next of its run and quantity; and how many such pairs."""
    order = np.argsort(experiment.quantity, kind="stable")
    quantity, run = experiment.quantity[order], experiment.table.run[experiment.row[order]]
    paired = (np.diff(quantity) == 0) & (np.diff(run) == 0)
    size = np.sqrt(np.bincount(quantity, residuals[order] ** 2) / np.bincount(quantity))
    even = residuals[order] / np.where(size > 0, size, 1.0)[quantity]
    return float((even[1:] * even[:-1])[paired].sum() / len(even)), int(paired.sum())


def search(experiment: Experiment, priors: Priors, steps: int) -> Floats:
    """z. Short horizons have few false optima, so they lead the way to the whole record."""
    sd = 0.03 * experiment.spread[experiment.quantity]
    share = np.concatenate([(r.times[r.at] - r.span[0]) / np.ptp(r.span) for r in experiment.runs])
    enough = [h for h in HORIZONS if (share <= h).sum() >= 2 * len(priors.guess) or h == 1]
    forward = {h: Forward(experiment, steps, solver_error=False, horizon=h) for h in enough}

    def grown(z: Floats, first: float) -> Point:
        for horizon in (h for h in enough if h >= first):
            found = climb(forward[horizon], priors, z, np.where(share <= horizon, sd, np.inf), 25)
            z = found.z
        bar.update()
        return found

    def convincing(found: Point) -> bool:
        if not np.isfinite(found.score):
            return False
        rho, pairs = correlation(experiment, found.residuals)
        size = np.sqrt(np.mean(found.residuals**2))
        return bool(size < 0.3 or (size < 15 and rho * np.sqrt(pairs) < 1.5))

    def screened(horizon: float) -> Floats:
        """The most promising (RESTARTS, unknowns) of many guesses scattered about the first."""
        rng = np.random.default_rng(0)  # the best fit must not depend on the user's seed
        stretch = np.expm1(rng.normal(0, 1.5, (SCREENED, len(priors.guess))))
        stretch[:, priors.places >= len(experiment.dynamics.parameters)] *= (
            rng.random((SCREENED, 1)) < 0.25
        )
        guesses = priors.guess + stretch * np.copysign(priors.size, priors.guess)
        used, misfits = share <= horizon, []
        for block in np.split(guesses.T, SCREENED // LANES, axis=1):
            mean = forward[horizon].predict(priors.filled(priors(block).value)).mean
            misfits.append((((experiment.y - mean.T) / sd)[:, used] ** 2).sum(axis=1))
        return guesses[np.argsort(np.concatenate(misfits))[:RESTARTS]]

    def piecewise() -> Floats:
        """A guess from short pieces of the runs, within which errors have no time to grow."""
        pieces, p = experiment.in_pieces(PIECES), len(experiment.dynamics.parameters)
        short = Forward(pieces, int(steps * pieces.longest / experiment.longest) + 2, False)
        theirs = priors.for_pieces(pieces)
        return np.append(climb(short, theirs, theirs.guess, sd).z[:p], priors.guess[p:])

    def attempts() -> Iterator[Point]:
        yield grown(priors.guess, 1.0)
        z = piecewise()
        yield grown(z, 1.0)
        yield grown(z, 0.25)
        yield grown(priors.guess, 0.0)
        for horizon in enough[-3:]:
            yield from (grown(z, horizon) for z in screened(horizon))

    found: list[Point] = []
    with progress("Fitting", unit="start") as bar:
        for attempt in attempts():
            found.append(attempt)
            best = max(found, key=lambda p: p.score)
            if convincing(best):
                break
    if not np.isfinite(best.score):
        raise InputError(
            f"With {steps:,} steps, the solution is not finite at the first guess, nor at "
            "any other that was tried. Give a better guess or `start`, or more `steps`."
        )
    return best.z
