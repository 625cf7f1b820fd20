"""The instruction set levels that kernels are compiled for ahead of time."""

import platform
from functools import cache

from llvmlite import binding

# LLVM's CPU names, best first, with the features that each needs. NumPy itself needs v2.
X86_TARGETS = {
    "x86-64-v3": {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"},
    "x86-64-v2": set(),
}


@cache
def list_supported_targets() -> list[str]:
    """Return the names of the targets whose code this CPU can run, best first."""
    if platform.machine() != "x86_64":
        return ["generic"]
    features = {name for name, is_present in binding.get_host_cpu_features().items() if is_present}
    return [target for target, required_features in X86_TARGETS.items() if required_features <= features]
