"""Architectures and their extensions, by LLVM's names."""

from collections.abc import Mapping

# The extensions that LLVM may pick for arithmetic, loads, stores and atomics. Those that only an intrinsic
# reaches (AES, RDRAND, XSAVE...) are left out, so their absence never stops a saved kernel from loading.
_X86 = """sse2 sse3 ssse3 sse4.1 sse4.2 sse4a popcnt lzcnt bmi bmi2 tbm movbe avx avx2 f16c fma fma4 xop gfni
avxvnni avxvnniint8 avxvnniint16 avxifma avxneconvert avx512f avx512cd avx512bw avx512dq avx512vl avx512ifma avx512vbmi
avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512bf16 avx512fp16 avx10.1 avx10.2 egpr ndd ccmp push2pop2"""
_ARM = "neon lse rcpc rdm dotprod fullfp16 fp16fml bf16 i8mm sha3 sve sve2 mops cssc"
INSTRUCTION_SETS: Mapping[str, tuple[str, ...]] = {"x86_64": tuple(_X86.split()), "aarch64": tuple(_ARM.split())}
# Only a declared instruction reaches these, and they are no part of a machine's name.
OTHER_FEATURES: Mapping[str, tuple[str, ...]] = {"x86_64": ("amx-tile", "amx-int8", "amx-bf16"), "aarch64": ()}

_ARCHITECTURE_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}


def architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    return _ARCHITECTURE_ALIASES.get(name, name)


def parse_features(features: str) -> dict[str, bool]:
    """Read "+a,-b". The last mention of a name counts."""
    return {item[1:]: item[0] == "+" for item in features.split(",") if item}
