"""Describes the public surface of whichever Modelspan is imported, as plain data.

`surface.json` is this description of the first release. To hold a later release too, run this file with that
release first on the path, as `python surface.py DOCS_FOLDER > FILE.json`.
"""

import dataclasses
import importlib
import inspect
import json
import re
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner

import span
from span import ops
from span.cli.main import cli
from span.ir.op import all_ops

PACKAGES = ["span", "span.ops", "span.passes", "span.partition", "importers"]
# Each is run with --json, in the folder that `write_models` fills.
REPORTS = [
    "check good.span",
    "check custom.onnx",
    "run good.span",
    "blame good.span dense",
    "blame good.span dence",
    "compare good.onnx",
    "compare good.span wrong.span",
    "profile good.span --runs 1",
    "profile good.span --runs 1 --by module",
    "profile good.span --runs 1 --target onnxruntime",
    "numerics broken.span",
    "numerics large.span --precision float16",
    "optimize good.span",
    "partition good.span",
]
_DEEPEST = 4


def model(gain=1.0, last=ops.relu):
    def node(number, name, made):
        frames = (span.Frame("net.py", number, "forward"),)
        return span.set_span(made, span.Origin("test", name, "Op", f"net.{name}", frames, number))

    weights = np.random.default_rng(0).normal(size=(2, 16, 16)).astype("float32")
    first, second = (
        node(n, f"w{n}", span.Constant(w, name=f"w{n}")) for n, w in enumerate(weights * [[[1]], [[gain]]])
    )
    x = node(2, "x", span.var("x", (4, 16), "float64"))
    hidden = node(4, "dense", node(3, "act", ops.tanh(x @ first * 1.0)) @ second)
    return span.Module.from_expr(
        node(6, "last", last(node(5, "odd", ops.cumprod(ops.cast(hidden, "float32"), axis=0))))
    )


def write_models(folder):
    models = {"good": model(), "wrong": model(1.5), "broken": model(last=ops.log), "large": model(1e5)}
    for name, mod in models.items():
        span.save(mod, folder / f"{name}.span")
    exported = span.to_onnx(model())
    (folder / "good.onnx").write_bytes(exported.SerializeToString())
    exported.graph.node[-1].op_type = "Warp"
    (folder / "custom.onnx").write_bytes(exported.SerializeToString())


def parameters(function):
    """Each as "name", "*, name" if it is keyword-only, and with "=" and its default if that is a plain value."""
    described = []
    for each in inspect.signature(function).parameters.values():
        prefix = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**", each.KEYWORD_ONLY: "*, "}.get(each.kind, "")
        plain = isinstance(each.default, bool | int | float | str | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        described.append(prefix + each.name + default)
    return described


def members(owner, documented):
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    return sorted(
        name
        for name in {*dir(owner), *fields} - {*dir(()), *dir(Exception)}
        if not name.startswith("_") and documented(name)
    )


def signatures(documented):
    found = {}
    for package in PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            value, path = getattr(module, name), f"{package}.{name}"
            builder = getattr(value, "type_rule", value)
            found[path] = parameters(builder) if inspect.isfunction(builder) or inspect.isclass(builder) else []
            for member in members(value, documented) if inspect.isclass(value) else ():
                method = getattr(value, member, None)
                found[f"{path}.{member}"] = parameters(method) if inspect.isfunction(method) else []
    return found


def op_schemas():
    """Ops' names, attributes and defaults are part of the saved forms."""
    return {name: parameters(op.type_rule) for name, op in all_ops().items()}


def base_classes():
    classes = {name: value for name in span.__all__ if inspect.isclass(value := getattr(span, name))}
    return sorted(
        f"{name} < {base}" for name in classes for base in classes if issubclass(classes[name], classes[base])
    )


def commands():
    """For each, its arguments in order, and each flag with what it takes."""
    found = {}
    for name in cli.list_commands(None):
        params = cli.get_command(None, name).params
        flags = []
        for option in (param for param in params if isinstance(param, click.Option)):
            takes = ["nothing"] if option.is_flag else list(getattr(option.type, "choices", ["a value"]))
            takes += ["repeats"] * option.multiple + ["may be left out"] * (not option.required)
            flags += [f"{flag}: {what}" for flag in (*option.opts, *option.secondary_opts) for what in takes]
        arguments = [param for param in params if isinstance(param, click.Argument)]
        found[name] = {"arguments": [param.name + "=" * (not param.required) for param in arguments], "flags": flags}
    return found


def paths_in(value, path, children, depth=_DEEPEST):
    """The path of everything under `value`. The items of a list share one."""
    found = set()
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        for item in value:
            found |= paths_in(item, f"{path}[]", children, depth)
    elif depth:
        for name, child in children(value):
            found |= {f"{path}.{name}"} | paths_in(child, f"{path}.{name}", children, depth - 1)
    return found


def json_keys(folder):
    found = {}
    for line in REPORTS:
        arguments = [str(folder / word) if "." in word else word for word in line.split()]
        result = CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False)
        keys = paths_in(
            json.loads(result.stdout), "", lambda value: value.items() if isinstance(value, dict) else (), 9
        )
        found[line] = [f"status {result.exit_code}", *sorted(keys)]
    return found


def report_fields(folder, documented):
    def children(value):
        if not type(value).__module__.startswith("span") or isinstance(value, span.Module | span.Expr | span.Span):
            return []
        return [(name, getattr(value, name)) for name in members(value, documented)]

    reports = {
        "compare": span.compare(model(), model(1.5)),
        "compare with its framework": span.compare(folder / "good.onnx"),
        "profile": span.profile(model(), runs=1),
        "first NaN": span.check_numerics(model(last=ops.log)),
        "float16": span.check_numerics(model(1e5), dtype="float16"),
        "partition": span.partition_for_tensorrt(model()),
        "executor": span.create_executor("vm", model()),
        "compiled function": span.create_executor("vm", model()).evaluate(),
    }
    return {name: sorted(paths_in(report, "", children)) for name, report in reports.items()}


def surface(documented):
    """`documented` tells whether a member of that name is public."""
    with tempfile.TemporaryDirectory() as name:
        write_models(folder := Path(name))
        reports = {"json": json_keys(folder), "fields": report_fields(folder, documented)}
    return {
        "names": signatures(documented),
        "ops": op_schemas(),
        "bases": base_classes(),
        "commands": commands(),
        **reports,
    }


if __name__ == "__main__":
    pages = "\n".join(page.read_text() for page in Path(sys.argv[1]).rglob("*.md"))
    code = " ".join(re.findall(r"```python.*?```|`[^`\n]+`", pages, re.DOTALL))
    hooks = {name for name in dir(span.ExprVisitor) if name.startswith("visit")}
    # A field that a report also prints as JSON is public too.
    keys = json.dumps(surface(lambda name: False)["json"])
    described = surface((set(re.findall(r"\w+", code + keys)) | hooks | {"absorbed", "message"}).__contains__)
    sections = [
        f'"{title}": '
        + (
            json.dumps(part)
            if title == "bases"
            else "{\n" + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()) + "\n}"
        )
        for title, part in described.items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
