"""A model's kernel with its packed weights, in the cache on disk. Finding one needs none of the compiler."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from tilewright.cache import Entry, key_of, open_cache
from tilewright.devices import device_of
from tilewright.errors import Error
from tilewright.frontend import Model
from tilewright.frontend.origin import Origin
from tilewright.loading import kernel_from
from tilewright.machine import Target
from tilewright.records.queries import Query, have_same_answers, noting_queries
from tilewright.runtime import Kernel
from tilewright.runtime.twk import from_sections, sections_of


def cached_kernel(model: Model, target: Target, db: str, options: object, build: Callable[[], Kernel]) -> Kernel:
    """What `build` gives. It may depend on the model, the target, the records in `db` and the plain `options`."""
    if not ((subject := _key(model, options)) and (machine := target_key(target)) and (cache := open_cache())):
        return build()
    key = ["kernel", subject, machine]
    own_key = [*key, db]  # Code that took nothing from the records serves any database that has none for it.
    for entry in filter(None, map(cache.read, (key, own_key))):
        queries = [Query(statement, tuple(values), answer) for statement, values, answer in entry.facts["queries"]]
        if have_same_answers(Path(db), queries) and (kernel := _loaded(entry)):
            return kernel
    with noting_queries() as asked:
        kernel = build()
    facts = {"artifact": kernel.artifact.describe(), "listings": list(kernel.artifact.listings), "queries": list(asked)}
    try:
        sections = sections_of(kernel.artifact, kernel.stored)
    except (Error, MemoryError):  # A listing that cannot be made is for whoever asks for it to hear of.
        return kernel
    is_tuned = any(query.answer for query in asked)
    written = cache.write(own_key if is_tuned else key, f"the kernel of {model.name}, on {target}", facts, sections)
    return (written and _loaded(written)) or kernel  # This process shares the weights too.


def target_key(target: Target) -> object:
    """None if there is no telling what would change its code, as for a device from another package."""
    device = device_of(target)
    toolchain = type(device).__module__.startswith("tilewright.") and device.toolchain(target)
    return [target.to_json(), toolchain] if toolchain else None


def _key(model: Model, options: object) -> str | None:
    if not isinstance(origin := model.converter, Origin):
        return None
    inputs = [list(map(asdict, each)) for each in (model.all_inputs, model.optional_inputs)]
    return key_of(origin.identity, inputs, model.all_output_names, model.state, options)


def _loaded(entry: Entry) -> Kernel | None:
    if (sections := entry.sections(to_keep=True)) is None:
        return None
    artifact, stored = from_sections(entry.facts["artifact"], sections)
    target, kept = artifact.target, artifact.listings
    device, language = device_of(target), target.kind
    listings = {**kept, "asm": lambda: device.assembly(kept[language](), target)}
    return kernel_from(replace(artifact, listings={kind: listings[kind] for kind in entry.facts["listings"]}), stored)
