"""The state-space form: a Kalman filter whose mean is affine in the weights."""
