"""The nodes of a TFLite model's first subgraph, once LiteRT has applied its default delegate."""

import json
import sys
from pathlib import Path
from typing import Any


def nodes_of(path: str) -> dict[str, Any]:
    from ai_edge_litert import interpreter as litert

    registerers = []
    if b"odml." in Path(path).read_bytes():
        from ai_edge_litert import pywrap_genai_ops

        registerers.append(pywrap_genai_ops.GenAIOpsRegisterer)
    try:
        interpreter = litert.InterpreterWithCustomOps(registerers, model_path=path)
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError) as error:
        return {"error": str(error)}
    nodes = [
        {"op_type": node["op_name"], **{side: list(map(int, node[side])) for side in ("inputs", "outputs")}}
        for node in interpreter._get_ops_details()
    ]
    return {"nodes": nodes}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(nodes_of(*json.load(sys.stdin))))
