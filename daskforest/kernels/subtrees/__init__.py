"""The kernels that grow a small node from its rows."""
