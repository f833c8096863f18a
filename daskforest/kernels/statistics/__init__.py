"""The kernels behind fit, importance and explanations."""
