"""Environments in which Numba compiles for other processors."""

from daskforest.kernels.numba.processor import host_features

# With a name alone, Numba would still use every feature of this machine.
GENERIC = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
HASWELL = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
SKYLAKE = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx2,+avx512bw,+avx512dq"}
# This machine's features in another order give the same code, under names that no cache holds.
NEVER_COMPILED = {"NUMBA_CPU_FEATURES": ",".join(reversed(host_features().split(",")))}


def can_run(processor):
    needed = set(processor["NUMBA_CPU_FEATURES"].split(",")) - {""}
    return needed <= set(host_features().split(","))
