"""The processor that Numba compiles for: this machine's, unless its settings name another."""

from llvmlite import binding
from numba import config


def host_features() -> str:
    """This machine's features in LLVM's notation, as "+avx2,-avx512f"."""
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM does not know how to ask this kind of processor.
        return ""
    for name in features:
        if name.startswith("avx") and not config.ENABLE_AVX:
            features[name] = False
    return str(features.flatten())


NAME: str = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURE_TEXT: str = host_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(name[1:] for name in FEATURE_TEXT.split(",") if name.startswith("+"))
