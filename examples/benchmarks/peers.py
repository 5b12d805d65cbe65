"""What other libraries do for the jobs of verbs.py. Each imports only what it needs."""


def brusselator(t, x, y, a, b):
    from scipy.integrate import odeint

    def slope(u, _):
        return a + u[0] ** 2 * u[1] - (b + 1) * u[0], b * u[0] - u[0] ** 2 * u[1]

    return odeint(slope, (x, y), t)


def odeint_per_draw(t, draws, **values):
    return [brusselator(t, **values) for _ in range(draws)]


def least_squares(t, observed, guess):
    from scipy import optimize

    def residuals(unknown):
        return (brusselator(t, *unknown) - observed).ravel()

    return optimize.least_squares(residuals, [*observed[0], *guess])


def sindy(states, step):
    import pysindy as ps

    return ps.SINDy(feature_library=ps.PolynomialLibrary(3)).fit(states, t=step)


def sindy_on_a_field(u, x, step):
    import pysindy as ps

    terms = ps.PolynomialLibrary(2, include_bias=False)
    library = ps.PDELibrary(function_library=terms, derivative_order=3, spatial_grid=x)
    return ps.SINDy(feature_library=library).fit(u.T[..., None], t=step)


def ard_regression(design, target):
    from sklearn.linear_model import ARDRegression

    return ARDRegression(fit_intercept=False).fit(design, target)


def arviz_compare(results):
    import arviz as az

    return az.compare(results)
