"""A script that compiles a module of LLVM IR, for code that may make LLVM abort. `llvm.why_uncompilable` runs it."""

import json
import sys


def main() -> None:
    triple, cpu, features, text, sys.path[:] = json.load(sys.stdin)
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        module = llvm.parse_assembly(f'target triple = "{triple}" {text}')
        module.verify()
    except RuntimeError as error:
        sys.exit(str(error))
    llvm.Target.from_triple(triple).create_target_machine(cpu, features, codemodel="small").emit_object(module)


if __name__ == "__main__":
    main()
