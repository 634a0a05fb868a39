"""How PyTorch's exporters, and the converters that read its models, refer to a node.

An exporter numbers its nodes afresh after decomposing them, so a name such as %add_3 says nothing of the model's add_3.
What can be believed is the operator, and the lines or the module that come with it.
"""

import re

from span.boundary.format import Spelling, plain_kind

_QUOTES = (
    r"call_function\[target=torch\.ops\.(?P<op>\w+\.\w+)",
    r"<OpOverload\(op='(?P<op>\w+\.\w+)'",
    r"Lowering not found: (?P<op>\w+\.\w+)",
    r"\boperator:? '?(?P<op>\w+::\w+)",
    r"ONNX export of operator (?P<op>\w+)",
    # Core ML.
    r"ERROR - converting '(?P<op>[\w:.]+)' op(?: \(located at: '(?P<place>.*?)'\))?",
    r"PyTorch convert function for op '(?P<op>[\w:.]+)' not implemented",
    r"(?P<op>\baten::\w+)",
)


def _kind(op_type: str) -> str:
    """Without the overload. An operator and its in-place form are one."""
    return plain_kind(re.sub(r"(::\w+)\.\w+$", r"\1", op_type))


SPELLING = Spelling(_QUOTES, kind=_kind)
