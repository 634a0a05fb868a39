"""How much of onnxruntime's kernel time `profile` attributes to source nodes, with all its optimisations on."""

from collections import Counter

import span
from benchmarks import models


def main():
    print("| Model | Kernels | Attributed | Not attributed |\n|---|---|---|---|")
    for name in ("resnet50", "minilm"):
        for path in (models.exported(name), models.torch_onnx(name)):
            report = span.profile(span.load(path), target="onnxruntime")
            rest = Counter(kernel.kernel for kernel in report.kernels if kernel.expr is None)
            listed = ", ".join(f"{count} {kernel}" for kernel, count in rest.most_common())
            print(f"| {name}{path.suffix} | {len(report.kernels)} | {report.attributed:.1%} | {listed} |", flush=True)


if __name__ == "__main__":
    main()
