"""Ansor's `SearchTask`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.errors import CallError
from tilewright.legacy.auto_scheduler.compute_dag import ComputeDAG, LayoutRewriteOption
from tilewright.legacy.auto_scheduler.loop_state import StateObject
from tilewright.legacy.auto_scheduler.measure_record import HardwareParams, LoggedTask, load_best_record, load_records
from tilewright.legacy.auto_scheduler.search_policy import SketchPolicy, Tuning, TuningOptions
from tilewright.legacy.auto_scheduler.workload_registry import ONLY_A_HASH, is_hash, make_workload_key
from tilewright.legacy.containers import Registry
from tilewright.legacy.driver import build
from tilewright.legacy.error import ArgumentError, RegistryError
from tilewright.legacy.logs import FileName
from tilewright.legacy.target import Target
from tilewright.te import Tensor

_input_finders = Registry("function")
_task_inputs: dict[str, dict[str, Any]] = {}  # By workload key, since a task from a log has only their names.


def register_task_input_check_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """Register a function from a workload's tensors to the names of the `task_inputs` that some of them take."""
    return _input_finders.register(func_name, f, override=True)


class SearchTask(LoggedTask):
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        func: Any = None,
        args: Sequence[Any] | None = None,
        compute_dag: ComputeDAG | None = None,
        workload_key: str | None = None,
        target: Any = None,
        target_host: Any = None,
        hardware_params: Any = None,
        layout_rewrite_option: int | None = None,
        task_inputs: Any = None,
        task_inputs_overwrite: bool = False,
        task_inputs_save_to_file: bool = False,
        desc: str = "",
    ) -> None:
        if target is None or (func is None and workload_key is None):
            raise ArgumentError("a SearchTask needs a target, and either func or workload_key")
        key = str(workload_key) if func is None else make_workload_key(func, args or ())
        machine = Target(target, target_host)
        usual = LayoutRewriteOption.get_target_default(machine)
        option = usual if layout_rewrite_option is None else layout_rewrite_option
        hardware, dag = hardware_params or HardwareParams(target=machine), compute_dag or ComputeDAG(key)
        super().__init__(key, machine, hardware, machine.host, option, list(task_inputs or ()), dag)
        self.desc = desc
        arrays = _task_inputs.setdefault(key, {})
        if isinstance(task_inputs, Mapping):
            arrays.update({name: x.numpy() for name, x in task_inputs.items()})
        self._inputs = {name: arrays[name] for name in self.task_input_names if name in arrays}

    @property
    def samples(self) -> dict[Tensor, Any]:
        """The `task_inputs` by placeholder: as a registered function says, else by name, else by shape and dtype."""
        inputs = self.compute_dag.dag.inputs
        names = {tensor: tensor.name for tensor in inputs}
        for find in _input_finders.values() if self._inputs else ():
            names |= find(self.compute_dag.tensors)
        found = {tensor: self._inputs[name] for tensor, name in names.items() if name in self._inputs}
        for name, array in self._inputs.items():
            if name not in names.values():
                fits = [x for x in inputs if x not in found and (x.shape, x.dtype) == (array.shape, str(array.dtype))]
                if len(fits) != 1:
                    raise CallError(f"cannot tell which placeholder takes the task input {name!r}; give it that name")
                found[fits[0]] = array
        return found

    def tune(self, tuning_options: TuningOptions, search_policy: Any = None, adaptive_training: bool = False) -> None:
        Tuning([search_policy or SketchPolicy(self)], tuning_options).run()

    def _best(self, log_file: FileName, include_compatible: bool) -> tuple[StateObject, bool]:
        """The state, and whether it was timed with its weights repacked."""
        best, _ = load_best_record(log_file, self.workload_key, self.target, include_compatible)
        best = best or load_best_record(log_file, self.workload_key, None, include_compatible)[0]
        if best is None:
            hashed = any(is_hash(each.task.workload_key) for each, _ in load_records(log_file))
            raise RegistryError(
                f"Cannot find any valid schedule for {self.workload_key} in file {log_file}"
                + (f". A record from a Relay model cannot be used: {ONLY_A_HASH}" if hashed else "")
            )
        return best.state, bool(best.task.layout_rewrite_option and self.layout_rewrite_option)

    def apply_best(
        self, log_file: FileName, include_compatible: bool = False, layout_rewrite_option: int | None = None
    ) -> Any:
        """`(schedule, args)` of the fastest valid record, preferring those for this kind of target."""
        state, repacked = self._best(log_file, include_compatible)
        return self.compute_dag.apply_steps_from_state(state, repacked and layout_rewrite_option != 0)

    def print_best(self, log_file: FileName, print_mode: str = "schedule") -> str:
        if print_mode == "schedule":
            return str(self.compute_dag.print_python_code_from_state(*self._best(log_file, False)))
        if print_mode != "cuda":
            raise ArgumentError(f'print_mode is "schedule" or "cuda", not {print_mode!r}')
        target = self.target if self.target.kind.name == "cuda" else "cuda"
        schedule, args = self.apply_best(log_file)
        return build(schedule, args, target).imported_modules[0].get_source()
