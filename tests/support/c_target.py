"""Holds C to the numpy target: through the c target, and as an exported program under the sanitizers."""

import os
import shlex
import subprocess

import numpy as np
import pytest

import span
from tests.support.targets import Backend, available

WARNINGS = ["-std=c99", "-pedantic", "-Wno-overlength-strings", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

# Each tensor and the arena have an allocation of their own, so that the sanitizer sees any step outside them.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(void)
{{
    const size_t sizes[] = {{{sizes}}};
    void *t[{count}];
    model_arena *arena = malloc(sizeof *arena);
    int status = 0;
    {state}
    for (int i = 0; i < {count}; ++i) t[i] = malloc(sizes[i]);
    while (!status && getchar() != EOF) {{
        for (int i = 0; i < {inputs}; ++i) if (fread(t[i], 1, sizes[i], stdin) != sizes[i]) abort();
        status = model_run({arguments});
        for (int i = {inputs}; i < {count} && !status; ++i) fwrite(t[i], 1, sizes[i], stdout);
    }}
    if (status) fputs(model_error(status), stderr);
    for (int i = 0; i < {count}; ++i) free(t[i]);
    free(arena);
    return status ? 3 : 0;
}}
"""


@pytest.fixture
def on_c(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CFLAGS", shlex.join([*shlex.split(os.environ.get("CFLAGS", "")), *WARNINGS]))
    monkeypatch.setenv("MODELSPAN_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    return available(Backend("c", "cpu"))


@pytest.fixture(params=["vectors", "registers"])
def on_c_tiles(on_c, request, monkeypatch):
    """With each of the two forms of a product. The second has nothing to vectorise, so it is compiled in haste."""
    if request.param == "registers":
        monkeypatch.setenv("CFLAGS", f"{os.environ['CFLAGS']} -DMODELSPAN_VECTORS=0 -O0")
    return on_c


def compile_c(folder, *arguments):
    command = [*shlex.split(os.environ.get("CC") or "cc"), *WARNINGS, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[:3000]


def run_exported(mod, folder, calls, flags=SANITIZERS, **options):
    """The outputs of each call in a row. A status becomes an ExecutionError, and a sanitizer's report a failure."""
    span.to_c(mod, folder, **options)
    tensors = [np.empty(type_.shape, type_.dtype) for type_ in (*mod.inputs.values(), *mod.outputs.values())]
    main = _MAIN.format(
        sizes=", ".join(str(tensor.nbytes) for tensor in tensors),
        count=len(tensors),
        inputs=len(mod.inputs),
        state="static model_state state; model_reset(&state);" if mod.state else "",
        arguments=", ".join(["arena", *["&state"] * bool(mod.state), *(f"t[{n}]" for n in range(len(tensors)))]),
    )
    (folder / "main.c").write_text(main)
    compile_c(folder, *flags, "main.c", "model.c", "model_weights.c", "-o", "main", "-lm")
    given = b"".join(b">" + b"".join(np.asarray(value).tobytes() for value in inputs) for inputs in calls)
    # Finding leaks needs ptrace, which containers often forbid.
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run([folder / "main"], input=given, capture_output=True, env=environment)
    if done.returncode == 3:
        raise span.ExecutionError(done.stderr.decode())
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:3000]
    results, offset = [[] for _ in calls], 0
    for outputs in results:
        for like in tensors[len(mod.inputs) :]:
            outputs.append(np.frombuffer(done.stdout, like.dtype, like.size, offset).reshape(like.shape))
            offset += like.nbytes
    return results
