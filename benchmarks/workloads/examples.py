"""Each pipeline in examples/pipelines, against its tuned tf.data version in benchmarks/pipelines."""

import importlib

from benchmarks.workload import EXAMPLES, Data, Workload


def imported_on_use(module, function):
    return lambda folder: getattr(importlib.import_module(module), function)(folder)


WORKLOADS = {
    name: Workload(
        Data(name, imported_on_use(f"examples.pipelines.{name}", "write_records")),
        {
            "feedline": imported_on_use(f"examples.pipelines.{name}", "pipeline"),
            "tf.data tuned": imported_on_use(f"benchmarks.pipelines.{name}", "pipeline"),
        },
        varying_axes=(0, 1) if name == "translation" else (),
    )
    for name in EXAMPLES
}
