"""What kernels need of Numba: the decorators, their cache, and a few primitives."""
