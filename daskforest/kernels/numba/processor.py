"""The processor that Numba compiles for: this machine's, unless its settings name another."""

from typing import NamedTuple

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


class Processor(NamedTuple):
    name: str
    features: str  # as "+avx2,-avx512f"

    @property
    def enabled(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    @property
    def environment(self) -> dict[str, str]:
        """The variables under which a new process compiles for this processor."""
        return {"NUMBA_CPU_NAME": self.name, "NUMBA_CPU_FEATURES": self.features}


TARGET = Processor(
    binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME,
    host_features() if config.CPU_FEATURES is None else config.CPU_FEATURES,
)
# The only features that the kernels' source asks about. They decide the sizes of buffers too.
_ASKED_ABOUT = frozenset({"avx2", "avx512bw", "avx512dq", "avx512vbmi"})
FEATURES = TARGET.enabled & _ASKED_ABOUT

_LEVEL_3 = "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse4.2,+xsave"
_LEVEL_4 = f"{_LEVEL_3},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"
_X86_FAMILIES = (
    Processor("x86-64-v3", _LEVEL_3),
    Processor("x86-64-v4", _LEVEL_4),
    Processor("x86-64-v4", f"{_LEVEL_4},+avx512vbmi"),
)
# An image seldom runs on the processor that built it, but nearly always on one of these families.
_IS_X86 = binding.get_process_triple().startswith("x86_64")
FAMILIES = _X86_FAMILIES if _IS_X86 else (Processor("generic", ""),)


def families_of(processor: Processor) -> list[Processor]:
    """The families whose code runs on a processor, with the same buffers as its own."""
    return [
        family
        for family in FAMILIES
        if family.enabled <= processor.enabled
        and family.enabled >= processor.enabled & _ASKED_ABOUT
    ]


# Whose compiled kernels this process takes, the best first. Settings are followed to the letter.
_IS_HOST = config.CPU_NAME is None and config.CPU_FEATURES is None
ACCEPTED = [TARGET, *families_of(TARGET)] if _IS_HOST else [TARGET]
