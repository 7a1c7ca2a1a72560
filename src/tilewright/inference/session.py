"""`tw.InferenceSession`: `tw.load_onnx` and `tw.build`, behind ONNX Runtime's methods."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from tilewright.api.building import build
from tilewright.errors import CallError, Error
from tilewright.frontend.declaration import Declaration, DeclaredShape, ModelMetadata
from tilewright.frontend.inputs import Input
from tilewright.frontend.model import Model
from tilewright.frontend.opening import open_model
from tilewright.inference.options import (
    CPU_PROVIDER,
    RunOptions,
    SessionOptions,
    check_providers,
    check_run_options,
    refusing,
    threads_of,
)
from tilewright.inference.values import IOBinding, NodeArg, OrtValue, from_list, type_name
from tilewright.ir.expr import Expr, is_size
from tilewright.runtime import Array, Parameter

Source = str | os.PathLike[str] | bytes
Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]

_HINTS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_FIRST_IR_WITH_OVERRIDES = 4  # Before it, every initializer had to be listed as an input.


class InferenceSession:
    """A compiled ONNX model with the methods of ONNX Runtime's session. Several threads may run it at once. ::

        session = tw.InferenceSession("bert.onnx")
        outputs = session.run(None, {"input_ids": ids, "attention_mask": mask})

    :param path_or_bytes: The model's file, or its content.
    :param sess_options: A `SessionOptions`, whose `intra_op_num_threads` is the number of threads.
    :param providers: The session runs on the CPU, and warns of any other provider.
    :param provider_options: Accepted, with no effect.
    :param precision: As for `tw.build`.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        precision: str | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise CallError(f"a session is made from a path or from bytes, not from {type(path_or_bytes).__name__}")
        self._options = SessionOptions() if sess_options is None else sess_options
        threads = threads_of(self._options)
        check_providers(providers, provider_options)
        for name in (name for name in kwargs if name not in _HINTS):
            warnings.warn(f"InferenceSession ignores the argument {name!r}, as ONNX Runtime does", stacklevel=2)
        model, self._declaration = _opened(path_or_bytes, self._options.sizes)
        #: What `tw.build` gave for the model.
        self.kernel = build(model, threads=threads, precision=precision)
        self._inputs, self._optional_inputs, self._output_names = (
            model.inputs,
            model.optional_inputs,
            model.output_names,
        )
        self._dtypes = {entry.name: entry.dtype for entry in (*model.inputs, *model.optional_inputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """The outputs with these names, or with None all of them. An input is an array, a list or an `OrtValue`."""
        if run_options is not None:
            check_run_options(run_options)
        names = self._wanted(output_names)
        results = self.kernel.run(self._arrays(input_feed))
        return [results[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which then calls `callback(outputs, user_data, error)`. The error is text, or ""."""
        names, arrays = self._wanted(output_names), self._arrays(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(names, arrays, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, but each output is an `OrtValue`."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        """An empty `IOBinding`."""
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run on what is bound, and leave the outputs there."""
        if not isinstance(iobinding, IOBinding) or not iobinding.outputs:
            raise CallError("run_with_iobinding takes what io_binding() gives, with at least one output bound")
        arrays = self.run(list(iobinding.outputs), iobinding.inputs, run_options)
        iobinding.results = []
        for bound, array in zip(iobinding.outputs.values(), arrays, strict=True):
            if bound:
                bound.update_inplace(array)
            iobinding.results.append(bound or OrtValue(array))

    def get_inputs(self) -> list[NodeArg]:
        """What every run must give."""
        return _described(self._inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a run may leave out."""
        return _described(self._optional_inputs if self._declaration.ir_version >= _FIRST_IR_WITH_OVERRIDES else ())

    def get_outputs(self) -> list[NodeArg]:
        """Their shapes are the file's, with whatever the compiler has found out besides."""
        built = {parameter.name: parameter for parameter in getattr(self.kernel, "outputs", ())}
        return [_output(name, *self._declaration.outputs[name], built.get(name)) for name in self._output_names]

    def get_modelmeta(self) -> ModelMetadata:
        """What the exporter wrote about the model."""
        return deepcopy(self._declaration.metadata)

    def get_providers(self) -> list[str]:
        """Always the CPU's alone."""
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(self, providers: Providers | None = None, provider_options: object = None) -> None:
        check_providers(providers, provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback
    end_profiling = refusing("end_profiling", "the report of tw.tune says where a model's time goes")

    def _wanted(self, names: object) -> Sequence[str]:
        if not isinstance(names, list | tuple | None):
            raise CallError(f"output_names must be a list of names or None, not {names!r:.80}")
        for name in names or ():
            if name not in self._output_names:
                raise CallError(f"the model has no output {name!r}; it has {list(self._output_names)}")
        return names or self._output_names

    def _arrays(self, feed: object) -> dict[str, object]:
        """What the kernel cannot take is left for it to explain."""
        if not isinstance(feed, Mapping):
            raise CallError(f"input_feed must be a dict from names to arrays, not {type(feed).__name__}")
        arrays = {}
        for name, value in feed.items():
            if isinstance(value, list) and name in self._dtypes:
                value = from_list(value, self._dtypes[name], name)
            if value is not None:
                arrays[name] = value.numpy() if isinstance(value, OrtValue) else value
        return arrays


def _opened(source: Source, sizes: Mapping[str, int]) -> tuple[Model, Declaration]:
    model, declaration = open_model(source, {"shapes": {}})
    names = {size for entry in model.inputs for size in entry.shape or ()}
    if known := {name: size for name, size in sizes.items() if name in names}:
        model = open_model(source, {"shapes": known})[0]
        outputs = {
            name: (dtype, shape and tuple(known.get(size, size) if isinstance(size, str) else size for size in shape))
            for name, (dtype, shape) in declaration.outputs.items()
        }
        declaration = replace(declaration, outputs=outputs)
    return model, declaration


def _described(inputs: Iterable[Input]) -> list[NodeArg]:
    return [NodeArg(entry.name, type_name(entry.dtype), list(entry.shape or ())) for entry in inputs]


def _output(name: str, dtype: str | None, declared: DeclaredShape, built: Parameter | None) -> NodeArg:
    """A number says more than a name, and the file's own name more than ours."""
    if built is None:
        return NodeArg(name, type_name(dtype or "undefined"), list(declared or ()))
    if declared is None or len(declared) != len(built.shape):
        declared = (None,) * len(built.shape)
    pairs = zip(declared, built.shape, strict=True)
    shape = [size if isinstance(size, int) else said or _name_of(size) for said, size in pairs]
    return NodeArg(name, type_name(built.dtype), shape)


def _name_of(size: Expr) -> str | None:
    return size.name if is_size(size) and size.name.isidentifier() else None
