"""Ways to turn measurements into rows for which the regression model is true."""
