"""Environments in which Numba compiles for other processors."""

from numba.core.codegen import get_host_cpu_features

# With a name alone, Numba would still use every feature of this machine.
GENERIC = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
HASWELL = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
SKYLAKE = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx2,+avx512bw,+avx512dq"}


def can_run(processor):
    needed = set(processor["NUMBA_CPU_FEATURES"].split(",")) - {""}
    return needed <= set(get_host_cpu_features().split(","))
