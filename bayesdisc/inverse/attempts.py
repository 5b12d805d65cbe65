"""Try one way to the best fit after another, until the fit is convincing."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.errors import InputError
from bayesdisc.inverse.search import SD, Found, Search
from bayesdisc.progress import progress

PIECES = (32, 128)
LOOSE, TIGHT = (3.0, 1.0), (0.2, 0.04, 0.008)  # the slacks of the ties between pieces
STIFFER = 2.5  # at the true optimum, tight ties leave at most this many times the loose misfit
SLIGHT, MODEST, GROSS = ((share / SD) ** 2 for share in (0.01, 0.1, 0.45))  # misfits


class _Loose(NamedTuple):
    """The best fit so far of loosely tied pieces."""

    cuts: list[Ints]
    found: Found


def best_fit(whole: Search) -> tuple[Found, bool]:
    """The fit, perhaps in pieces; and whether those were the last resort, and do not join up."""
    experiment, found = whole.experiment, []
    # Where samples follow the path closely, a false optimum shows as correlated residuals.
    # Elsewhere, only loosely tied pieces can tell whether a large misfit is noise.
    means = np.bincount(experiment.quantity, experiment.y) / np.bincount(experiment.quantity)
    close = experiment.correlation(experiment.y - means[experiment.quantity])[0] > 0.8
    with progress("Fitting", unit="start") as bar:
        for attempt, loose in _attempts(whole):
            bar.update()
            found.append(attempt)
            best = min(found, key=lambda one: one.misfit * (1 + one.wild))
            if (close or loose or best.misfit < MODEST) and _convincing(best, loose):
                return best, False
    # A path that misses the data this badly says nothing of the parameters. Short pieces do.
    if loose and best.misfit > max(GROSS, 2 * STIFFER * loose.found.misfit):
        pieces = whole.in_pieces([rows[::2] for rows in loose.cuts])
        apart = pieces.grown(loose.found.z_for(pieces))
        if STIFFER * apart.misfit < best.misfit:
            return apart, True
    if not np.isfinite(best.misfit):
        raise InputError(
            f"With {whole.steps:,} steps, the solution is not finite at the first guess, nor at "
            "any other that was tried. Give a better guess or `start`, or more `steps`."
        )
    return best, False


def _attempts(whole: Search) -> Iterator[tuple[Found, _Loose | None]]:
    first, loose = whole.grown(whole.priors.guess), None
    yield first, loose
    for cuts, pieces, z in _piecewise_guesses(first):
        tied = pieces.tied(z, LOOSE)
        if tied.misfit < (0.95 * loose.found.misfit if loose else np.inf):
            loose = _Loose(cuts, tied)
            yield _joined(whole, *loose), loose
    yield whole.grown(whole.priors.guess, 0.0), loose
    for horizon in whole.horizons[-3:]:
        yield from ((whole.grown(z, horizon), loose) for z in whole.screened(horizon))


def _piecewise_guesses(first: Found) -> Iterator[tuple[list[Ints], Search, Floats]]:
    whole, count = first.search, len(first.search.experiment.runs)
    p = len(whole.experiment.dynamics.parameters)
    for cuts in map(whole.experiment.even_cuts, PIECES):
        if sum(map(len, cuts)) > count:
            count, pieces = sum(map(len, cuts)), whole.in_pieces(cuts)
            guess = pieces.priors.guess
            if first.misfit < GROSS:
                yield cuts, pieces, np.append(first.point.z[:p], guess[p:])
            yield cuts, pieces, guess
            yield from ((cuts, pieces, z) for z in pieces.screened())


def _joined(whole: Search, cuts: list[Ints], loose: Found) -> Found:
    """The fewest pieces that keep the fit without ties, if the equations allow one path at all."""
    tight, stride = loose.search.tied(loose.point.z, TIGHT), max(map(len, cuts))
    found = whole.grown(tight.z_for(whole))
    if tight.misfit > min(STIFFER * loose.misfit + SLIGHT, GROSS):
        return found
    while (found.wild or found.misfit > 1.2 * tight.misfit + SLIGHT) and stride > 2:
        stride = -(-stride // 2)
        fewer = whole.in_pieces([rows[::stride] for rows in cuts])
        found = fewer.grown(tight.z_for(fewer))
    return found


def _convincing(found: Found, loose: _Loose | None) -> bool:
    if found.wild:
        return False
    rho, pairs = found.search.experiment.correlation(found.point.residuals)
    noise = min(STIFFER * loose.found.misfit, GROSS) if loose else GROSS
    white = rho * np.sqrt(pairs) < 1.5 and found.misfit < noise
    return white or found.misfit < SLIGHT
