"""The portable processor target for which wheels are compiled."""

from typing import NamedTuple

_X86_64_V3_FEATURES = (
    "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,"
    "+ssse3,+xsave"
)


class Target(NamedTuple):
    """An LLVM processor name and its comma-separated feature flags."""

    cpu_name: str
    features: str


def select_portable_target(host_features: str) -> Target:
    """Return x86-64-v3 if `host_features` include it, and the generic processor otherwise."""
    if set(_X86_64_V3_FEATURES.split(",")) <= set(host_features.split(",")):
        return Target("x86-64-v3", _X86_64_V3_FEATURES)
    return Target("generic", "")
