"""The CPU that kernels are compiled for, and the families of CPUs that can share machine code."""

import functools
from typing import NamedTuple


class Cpu(NamedTuple):
    """In LLVM's words."""

    name: str
    features: str  # Such as "+avx2,-avx512f".

    @property
    def has(self) -> frozenset[str]:
        return frozenset(each[1:] for each in self.features.split(",") if each.startswith("+"))


def _cpu(name: str, *features: str) -> Cpu:
    return Cpu(name, ",".join(f"+{each}" for each in " ".join(features).split()))


_AVX2 = "avx avx2 bmi bmi2 crc32 f16c fma lzcnt movbe pclmul popcnt sse4.1 sse4.2 ssse3"
_AVX512 = "avx512bw avx512cd avx512dq avx512f avx512vl"
_VBMI = "avx512bitalg avx512ifma avx512vbmi avx512vbmi2 avx512vnni avx512vpopcntdq gfni vpclmulqdq"

# Each is compiled as for an early member. A CPU belongs to the first whose features it has.
FAMILIES = {
    "amd-avx512": _cpu("znver4", _AVX2, _AVX512, _VBMI, "avx512bf16 sse4a"),  # Zen 4 and later.
    "avx512-vbmi": _cpu("icelake-server", _AVX2, _AVX512, _VBMI),  # Ice Lake and later.
    "avx512": _cpu("skylake-avx512", _AVX2, _AVX512),  # Skylake and Cascade Lake.
    "amd-avx2": _cpu("znver2", _AVX2, "sse4a"),  # Zen 1 to 3.
    "avx2": _cpu("haswell", _AVX2),
}


@functools.cache
def own() -> Cpu:
    """The host's, unless Numba's settings name another."""
    from llvmlite import binding
    from numba import config

    features = config.CPU_FEATURES
    if features is None:
        try:
            found = binding.get_host_cpu_features()
        except RuntimeError:
            found = binding.FeatureMap()
        found.update({name: False for name in found if name.startswith("avx") and not config.ENABLE_AVX})
        features = found.flatten()
    return Cpu(config.CPU_NAME or binding.get_host_cpu_name(), features)


@functools.cache
def family() -> Cpu:
    """This CPU's family. One that is in none, such as an ARM core, stands for its own model."""
    return next((each for each in FAMILIES.values() if each.has <= own().has), own())
