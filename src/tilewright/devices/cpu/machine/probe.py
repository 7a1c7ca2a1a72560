"""A script that asks LLVM which features a CPU has. `description.expand_features` runs it.

llvmlite has no call for this. But LLVM inlines a function only into a caller that has all its features,
so each feature gets a function that needs it, and the calls that vanish name the features that are present.
"""

import json
import sys


def main() -> None:
    triple, cpu, features, baseline, names, sys.path[:] = json.load(sys.stdin)
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, codemodel="small")
    machine.emit_object(llvm.parse_assembly(f'target triple = "{triple}" define void @f() {{ ret void }}'))

    lines = [f'target triple = "{triple}"', "@sink = global i8 0"]
    strip = "-ete,-trbe," if baseline == "generic" else ""  # tracing, which ARM's baseline has and real CPUs may not
    for name in names:
        needs = f'"target-cpu"="{baseline}" "tune-cpu"="{cpu}" "target-features"="{strip}+{name}"'
        lines.append(f"define void @needs.{name}() {needs} {{ store volatile i8 1, ptr @sink ret void }}")
        lines.append(f"define void @tries.{name}() {{ call void @needs.{name}() ret void }}")
    module = llvm.parse_assembly("\n".join(lines))
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    json.dump([name for name in names if "@needs." not in str(module.get_function(f"tries.{name}"))], sys.stdout)


if __name__ == "__main__":
    main()
