"""How TensorFlow, and the converters that read its models, refer to a node."""

from span.boundary.format import Spelling, plain_kind

_QUOTES = (
    r"\{\{node (.+?)\}\}",
    r"Detected at node '?([^\s']+)'? defined at",
    # The TFLite converter's log has the node's path, and its exception only the type.
    r"loc\((?:callsite\()*fused\[\"(?P<op>\w+):\", (?:callsite\()*\"(?P<place>[^\"@]+)@",
    r"'tf\.(?P<op>\w+)' op ",
    r"^(?:Custom|TF Select|Flex) ops: (?P<ops>\w+(?:, \w+)*)",
    # Core ML.
    r"Conversion for TF op '(?P<op>\w+)' not implemented\.(?:\s+name: \"(.+?)\")?",
)

SPELLING = Spelling(_QUOTES, kind=lambda op_type: plain_kind(op_type.removeprefix("Flex")))
