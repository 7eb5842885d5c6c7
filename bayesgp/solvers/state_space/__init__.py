"""The `state_space` solver: a Kalman filter along one input."""
