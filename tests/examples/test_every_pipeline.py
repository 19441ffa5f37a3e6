"""What holds for all the examples: they run, they are short, and they are traced."""

import ast
import importlib
import runpy

import numpy as np
import pytest

from benchmarks.harness import check_same_work
from benchmarks.workload import EXAMPLES, ROOT, load

every_example = pytest.mark.parametrize("name", EXAMPLES)


def source(folder, name):
    return ast.parse((ROOT / folder / "pipelines" / f"{name}.py").read_text())


def pipeline_code(module, shared=()):
    """The top-level statements that `pipeline` needs, but for those that define only `shared` names."""

    def names(node, context):
        return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}

    defines = {node: {node.name} for node in module.body if isinstance(node, ast.FunctionDef)}
    for node in module.body:
        if isinstance(node, ast.Assign):
            defines[node] = set().union(*(names(target, ast.expr_context) for target in node.targets))
    needed = {"pipeline"}
    for _ in defines:
        code = [node for node, defined in defines.items() if defined & needed - set(shared)]
        needed.update(*(names(node, ast.Load) for node in code))
    return code


def size(code):
    """Syntax nodes, which neither comments nor line breaks change."""
    return sum(isinstance(node, ast.expr | ast.stmt) for statement in code for node in ast.walk(statement))


def test_no_example_is_left_out():
    assert {path.stem for path in (ROOT / "examples" / "pipelines").glob("*.py")} == set(EXAMPLES)


@every_example
def test_no_longer_than_in_tf_data(name):
    """The tf.data side is not even charged for the reader that its versions share."""
    ours, theirs = source("examples", name), source("benchmarks", name)
    shared = [alias.name for node in theirs.body if isinstance(node, ast.ImportFrom) for alias in node.names]
    assert 0 < size(pipeline_code(ours, shared)) <= size(pipeline_code(theirs))


@every_example
def test_nothing_is_untraced(name):
    methods = {node.attr for node in ast.walk(source("examples", name)) if isinstance(node, ast.Attribute)}
    assert not methods & {"map_python", "flat_map", "from_generator", "from_sequence"}


@every_example
def test_runs_as_a_script(name, capsys):
    runpy.run_path(str(ROOT / "examples" / "pipelines" / f"{name}.py"), run_name="__main__")
    assert "read_tf" in capsys.readouterr().out


@pytest.mark.slow
@every_example
def test_tf_data_version_gives_the_same_shapes_and_dtypes(name, written, tf):
    folder, workload = written(importlib.import_module(f"examples.pipelines.{name}"), 64), load(name)
    ours, theirs = (
        {key: [np.asarray(leaf).dtype.name, *leaf.shape] for key, leaf in next(iter(system(folder))).items()}
        for system in workload.systems.values()
    )
    check_same_work(theirs, ours, workload.varying_axes)
