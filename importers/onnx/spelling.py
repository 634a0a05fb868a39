"""How the tools that read ONNX files refer to a node."""

import re
from pathlib import Path

from span.boundary.format import SourceNames, Spelling, plain_kind
from span.module import Module
from span.runtimes.onnxruntime_profile import unfused

_ONNXRUNTIME = (
    r"(?:while running (?P<op>\w+) node\. )?\bName: ?'(.*?)'(?: Status Message|$)",
    r"implementation for (?P<op>\w+)\(\d+\) node with name '(.*?)'",
    r"of operator \((?P<op>\w+)\) in node \((.*?)\) is invalid",
    r"\bNode ?\(([^\n]*?)\) (?:Op \((?P<op>\w+)\)|of type|output|has\b)",
    r"(?P<op>\w+)\(-?\d+\) is not a registered function/op",
    r"No Op registered for (?P<op>\w+) with domain_version",
)
_ONNX_CHECKER = (r"\(op_type:(?P<op>\w+)(?:, node name: ?(.*?))?\):", r"(?<!, )\bnode name: ?(.+?)\)")
# The names of its own nodes, such as a `friendly_name` of Add_12, look like the model's and are not.
_OPENVINO = (
    r"While validating ONNX node '<Node\((?P<op>\w+)\): (.*?)>'",
    r"(?:\[\w+\] (?P<kernel>\w+) node|(?<![\d)] )\b[Nn]ode) with name '(.+?)'",
    r"No conversion rule found for operations: (?P<ops>[\w.-]+(?:, [\w.-]+)*)",
    r"Conversion is failed for: (?P<ops>[\w.-]+(?:, [\w.-]+)*)",
    r"OpenVINO does not support the following ONNX operations: (?P<ops>[\w.-]+(?:, [\w.-]+)*)",
)
_TENSORRT = (
    r"While parsing node number (?P<number>\d+) \[(?P<op>\w+)(?: -> \"(.*?)\")?\]",
    r"\bIn node (?P<number>\d+) with name: (.*?) and operator: (?P<op>\w+)",
    r"\bIn node (?P<number>\d+) \((?:import(?!FallbackPlugin|Input|Model)(?P<op>\w+)|\w+)\)",
    r"ForeignNode\[(?:\(Unnamed Layer\* \d+\) \[\w+\]|(\S+?))(?: \+ \S+?)*\.\.\.(?:\(Unnamed|([^\s\]]+))",
    r"No importer registered for op: (?P<op>\w+)",
    r"getPluginCreator could not find plugin:? (?P<op>\w+)",
)
_DECORATION = re.compile(r"^(fused|nhwc|qlinear|dynamicquantize|group(?=conv))+|(integer(tofloat)?|nbits)$")
_FAMILIES = {
    **dict.fromkeys(("gemm", "qgemm", "fullyconnected", "transposematmul"), "matmul"),
    **dict.fromkeys(("deconvolution", "convolutionbackpropdata"), "convtranspose"),
    "convolution": "conv",
}


def _kind(op_type: str) -> str:
    """A runtime calls a node by the kernel that it has fused it into, and OpenVINO adds the opset."""
    plain = _DECORATION.sub("", plain_kind(re.sub(r"-\d+$", "", op_type)))
    return _FAMILIES.get(plain, plain)


def _names(mod: Module, path: Path | None) -> SourceNames:
    if path is None:
        return SourceNames()
    from importers.onnx.names import source_names

    return source_names(path)


SPELLING = Spelling((*_ONNXRUNTIME, *_ONNX_CHECKER, *_OPENVINO, *_TENSORRT), unfused, _names, _kind)
