"""ONNX Runtime's options. Those that only steer its own machinery have no effect, and the rest are kept or refused."""

import enum
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tilewright.errors import CallError

CPU_PROVIDER = "CPUExecutionProvider"

# Entries that ask for a file, for other weights or for a place on the machine. All the others are hints.
_REFUSED_ENTRIES = (
    "ep.context_enable",
    "session.intra_op_thread_affinities",
    "session.model_external_initializers_file_folder_path",
)


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted, with no effect: a model is always compiled as a whole."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, with no effect: layers run one after another, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Accepted, with no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refusing(name: str, advice: str) -> Callable[..., NoReturn]:
    """A method of ONNX Runtime's that we cannot honour."""

    def method(*arguments: object, **named: object) -> NoReturn:
        raise CallError(f"{name} is not supported: {advice}")

    return method


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Options for an `InferenceSession`, with ONNX Runtime's attributes.

    `intra_op_num_threads` is how many threads a run uses. 0 means one for each core that the process may use.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix an open size, as `shapes=` of `tw.load_onnx` does. A name that the model lacks is passed over."""
        self.sizes[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _REFUSED_ENTRIES and value not in ("", "0"):
            raise CallError(f"the session's entry {key!r} is not supported")
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)

    add_free_dimension_override_by_denotation = refusing("An override by denotation", "give the dimension's name")
    add_initializer = refusing("add_initializer", "put the tensor in the model, or make it an input")
    add_external_initializers = refusing("add_external_initializers", "save the data beside the model")
    register_custom_ops_library = refusing("register_custom_ops_library", "use tilewright.frontend.operator")


@dataclass(slots=True, eq=False)
class RunOptions:
    """Options for one run, with ONNX Runtime's attributes.

    While `terminate` is set, no run with these options starts. One that is under way goes on to its end.
    """

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)

    add_active_adapter = refusing("add_active_adapter", "give the adapter's weights as inputs")


def threads_of(options: object) -> int | None:
    """For `tw.build`, once it is known that all the options can be kept."""
    if not isinstance(options, SessionOptions):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise CallError(f"sess_options must be a tilewright.SessionOptions, not {kind}")
    if options.enable_profiling:
        raise CallError("enable_profiling is not supported: the report of tw.tune says where a model's time goes")
    if options.optimized_model_filepath:
        raise CallError(
            "optimized_model_filepath is not supported: the cache keeps the compiled model, or save a kernel"
        )
    if not isinstance(threads := options.intra_op_num_threads, numbers.Integral):
        raise CallError(f"intra_op_num_threads must be a whole number, not {threads!r}")
    return int(threads) if threads > 0 else None


def check_run_options(options: object) -> None:
    if not isinstance(options, RunOptions):
        raise CallError(f"run_options must be a tilewright.RunOptions, not {type(options).__name__}")
    if options.terminate:
        raise CallError("the run was not started, because run_options.terminate is set")


def check_providers(providers: Any, provider_options: Any) -> None:
    """As ONNX Runtime's build for CPUs does, this warns of the others and goes on."""
    if providers is None:
        return
    if not isinstance(providers, Sequence):
        raise CallError(f"providers must be a list of names, not {type(providers).__name__}")
    listed = [providers] if isinstance(providers, str) else providers
    if provider_options is not None and not (
        isinstance(provider_options, Sequence) and len(provider_options) == len(listed)
    ):
        raise CallError("provider_options must be a list with a dict for each of the providers")
    for provider in listed:
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if not isinstance(name, str):
            raise CallError(f"a provider is a name, or a name and a dict, not {provider!r}")
        if name != CPU_PROVIDER:
            warnings.warn(f"the provider {name!r} is not available, so the session runs on the CPU", stacklevel=3)


def get_available_providers() -> list[str]:
    """The providers that a session can use, which is only the CPU's. For a GPU, give `target=` to `tw.build`."""
    return [CPU_PROVIDER]


def get_device() -> str:
    """Where sessions run: "CPU"."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Accepted, with no effect: a session logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted, with no effect: a session logs nothing."""


def disable_telemetry_events() -> None:
    """Accepted, with no effect: there are none."""


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise CallError(f"no entry {key!r} has been added")
    return entries[key]
