"""CUDA source as a library for the CPU, in which each piece of inline PTX calls the simulator."""

import ctypes
import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tilewright.runtime import aligned_copy

_ASM = re.compile(r'asm(?: volatile)?\(("(?:[^"\\]|\\.)*") *:([^:]*):([^:;]*?)(?:: "memory")?\);')
_KERNEL = re.compile(r'extern "C" __global__ void [^\n]*\n(\w+)\((.*)\) \{')
_NAN_WINS = "{{ float a = as<float>({1}), b = as<float>({2}); {0} = as<Word>(a != a || a %s b ? a : b); }}"
# For each opcode, C++ in which the fields are its operands, and then by name the groups of its pattern.
_MEANINGS = {
    r"cvt\.f32\.f16": "{0} = as<Word>((float)as<_Float16>({1}));",
    r"cvt\.rn\.f16\.f32": "{0} = as<Word>((_Float16)as<float>({1}));",
    r"cvt\.rn\.(?P<type>b?f16)x2\.f32": "{0} = rounded({type}, {1}) << 16 | rounded({type}, {2});",
    r"cvt\.rna\.tf32\.f32": "{0} = isfinite(as<float>({1})) ? ({1} + 0x1000) & ~0x1fffu : {1};",
    r"min\.NaN\.f32": _NAN_WINS % "<",
    r"max\.NaN\.f32": _NAN_WINS % ">",
    r"mov\.b64": "{0} = {1};",
    r"add\.s64": "{0} = {1} + {2};",
    r"setp\.eq\.u32": "{0} = {1} == {2};",
    r"@!(?P<test>\w+) bra": "if (!{test}) goto {0};",
    r"ldmatrix\.sync\.aligned\.m8n8\.x4(?P<t>(\.trans)?)\.shared\.b16": 'ldmatrix(__LINE__, *"{t}", {0}, {1});',
    r"mma\.sync\.aligned\.m16n8k\d+\.row\.col\.[fs]32\.(?P<a>\w+)\.(?P<b>\w+)\.[fs]32": (
        'require(!strcmp("{0}", "{3}"), "mma must add in place"); mma(__LINE__, {a}, {b}, {{{0}, {1}, {2}}});'
    ),
    r"wgmma\.mma_async\.sync\.aligned\.m64n(?P<n>\d+)k16\.f32\.(?P<a>\w+)\.(?P=a)": (
        'require({3} && {4} == 1 && {5} == 1, "it must add"); wgmma(__LINE__, {a}, {n}, {6}, {{{0}, {1}, {{}}, {2}}});'
    ),
    r"wgmma\.(fence|commit_group|wait_group)\.sync\.aligned|fence\.proxy\.async": "",
    r"cp\.async\.c[ag]\.shared\.global": "copy_async({0}, {1}, {2}, {3});",
    r"cp\.async\.commit_group": "groups[me]++;",
    r"cp\.async\.wait_group": "wait_for_groups({0});",
    r"cp\.async\.bulk\.tensor\.\dd\.shared::cluster\.global\.mbarrier::complete_tx::bytes": (
        "copy_box({0}, {1}, {2}, {3});"
    ),
    r"mbarrier\.init\.shared::cta\.b64": "signal_at({0}, false) = {{0, {1}, {1}, 0, 1}};",
    r"mbarrier\.inval\.shared::cta\.b64": "signal_at({0}).valid = 0;",
    r"mbarrier\.expect_tx\.relaxed\.cta\.shared::cta\.b64": "signal_at({0}).bytes += {1};",
    r"mbarrier\.arrive\.shared::cta\.b64": "signal_at({1}).pending--; settle(signal_at({1}));",
    r"mbarrier\.try_wait\.parity\.shared::cta\.b64": "{0} = try_wait({1}, {2});",
}


class Library:
    def __init__(self, source):
        kernels = {name: parameters.split(", ") for name, parameters in _KERNEL.findall(source)}
        #: The bytes of each argument of each kernel.
        self.sizes = {name: [128 if "TensorMap" in x else 8 for x in each] for name, each in kernels.items()}
        source = re.sub(r"extern __shared__ \S+ unsigned char (\w+)\[\];", r"auto \1 = sim::shared;", source)
        text = ['#include "block.h"\n#include "instructions.h"', _ASM.sub(_translated, source)]
        for name, parameters in kernels.items():
            arguments = (f"*({each.rpartition(' ')[0]}*)all[{n}]" for n, each in enumerate(parameters))
            text.append(f'extern "C" void run_{name}(void** all) {{ {name}({", ".join(arguments)}); }}')
        with tempfile.TemporaryDirectory() as folder:
            command = [
                "g++",
                "-xc++",
                "-",
                "-w",
                "-Wno-psabi",
                "-shared",
                "-fPIC",
                "-fno-gnu-unique",
                "-I",
                Path(__file__).parent,
            ]
            checks = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
            subprocess.run([*command, *checks, "-o", f"{folder}/k.so"], input="\n".join(text), text=True, check=True)
            self._code = ctypes.CDLL(f"{folder}/k.so")
        self._code.launch.restype = ctypes.c_char_p

    def launch(self, name, shape, shared_bytes, arguments):
        """`shape` is the grid's and then the block's, and `arguments` are bytes."""
        held = [aligned_copy(np.frombuffer(each, np.uint8)) for each in arguments]
        pointers = (ctypes.c_void_p * len(held))(*(each.ctypes.data for each in held))
        fault = self._code.launch(self._code[f"run_{name}"], pointers, (ctypes.c_uint * 6)(*shape), shared_bytes)
        assert fault is None, f"in {name}, {fault.decode()}"


def _translated(asm):
    outputs, inputs = (re.findall(r'"([=+]?)\w"\((\w+)\)', asm[n]) for n in (2, 3))
    named = [
        f"Word p{n} = {0 if mode == '=' else f'as<Word>({name})'};" for n, (mode, name) in enumerate(outputs + inputs)
    ]
    body = json.loads(asm[1]).removeprefix("{\n").removesuffix("\n}").replace("%", "p")
    labels = [f"__label__ {name};" for name in re.findall(r"^(\w+):$", body, re.MULTILINE)]
    results = [f"{name} = as<decltype({name})>(p{n});" for n, (_, name) in enumerate(outputs)]
    return " ".join(["{", *labels, "using namespace sim;", *named, *map(_meaning, body.splitlines()), *results, "}"])


def _meaning(line):
    if line.endswith(":"):
        return line
    if line.startswith(".reg"):
        names = re.sub(
            r"(\w+)<(\d+)>", lambda x: ", ".join(f"{x[1]}{n}" for n in range(int(x[2]))), line.split(" ", 2)[2]
        )
        return f"Word {names}"
    for pattern, meaning in _MEANINGS.items():
        if found := re.match(f"(?:{pattern})(?=[ ;])", line):
            operands = re.findall(r"\{[^}]*\}|\w+", line[found.end() :])
            return meaning.format(*map(_operand, operands), **found.groupdict())
    raise NotImplementedError(f"the simulator lacks `{line}`")


def _operand(text):
    names = re.findall(r"\w+", text)
    return f"Registers{{{len(names)}, {{{', '.join(f'&{x}' for x in names)}}}}}" if text.startswith("{") else text
