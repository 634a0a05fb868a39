"""Builds exported C for a Cortex-M4 without a floating-point unit, and runs it on QEMU's MPS2 AN386 board."""

import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import span
from tests.support.c_target import WARNINGS

TOOLS = {"arm-none-eabi-gcc": "gcc-arm-none-eabi libnewlib-arm-none-eabi", "qemu-system-arm": "qemu-system-arm"}
_PROCESSOR = ["-mthumb", "-mfloat-abi=soft"]
# The run-time ABI's helpers, as in __aeabi_dmul and __aeabi_i2f, and libgcc's own names, as in __adddf3.
_FLOAT_ROUTINE = re.compile(r"__aeabi_(c?[df]\w+|\w+2[df])|__\w+[sd]f[23]?|__fix\w+")
# With -icount shift=0 an instruction takes a nanosecond, and the board's timer ticks at 25 MHz.
_INSTRUCTIONS_PER_TICK = 40

# The board has 4 MB of memory for code at 0, and 4 MB for data.
_LAYOUT = """
MEMORY { flash : ORIGIN = 0, LENGTH = 4M  ram : ORIGIN = 0x20000000, LENGTH = 4M }
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .bss : { *(.bss*) } > ram
}
"""
# There is no C run time, which would bring floating point with it. Files are read and written by semihosting.
_MAIN = """
#include "model.h"

#define TIMER ((volatile uint32_t *)0x40000000)
#define STACK_TOP ((uint32_t *)0x20400000)
#define UNTOUCHED 0x5ca1ab1eu
enum {{ OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 }};

static uintptr_t host(uintptr_t request, uintptr_t a, uintptr_t b, uintptr_t c)
{{
    const uintptr_t arguments[] = {{a, b, c}};
    register uintptr_t r0 __asm__("r0") = request;
    register uintptr_t r1 __asm__("r1") = request == EXIT ? a : (uintptr_t)arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1), "m"(arguments) : "memory");
    return r0;
}}

static model_arena arena;
{declarations}

static void fail(void) {{ host(EXIT, FAILED, 0, 0); }}

static void start(void)
{{
    const uintptr_t given = host(OPEN, (uintptr_t)"given", 1, 5), made = host(OPEN, (uintptr_t)"made", 5, 4);
    volatile uint32_t *stack, *at;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    {reset}
    for (at = stack - 4096; at < stack; ++at) *at = UNTOUCHED;
    for (int call = 0; call < {calls}; ++call) {{
        uint32_t costs[2];
        {reads}
        TIMER[0] = 0, TIMER[2] = TIMER[1] = UINT32_MAX, TIMER[0] = 1;
        if (model_run({arguments})) fail();
        costs[0] = UINT32_MAX - TIMER[1];
        for (at = stack - 4096; at < stack && *at == UNTOUCHED;) ++at;
        costs[1] = 4 * (uint32_t)(stack - at);
        {writes}
        host(WRITE, made, (uintptr_t)costs, sizeof costs);
    }}
    host(EXIT, FINISHED, 0, 0);
}}

__attribute__((section(".vectors"), used))
static const struct {{ uint32_t *stack; void (*handlers[3])(void); }} vectors = {{STACK_TOP, {{start, fail, fail}}}};
"""


class Run(NamedTuple):
    """`flash` is the whole program, and `ram` its variables and the deepest stack. `instructions` are for one call."""

    outputs: list
    flash: int
    ram: int
    instructions: int
    float_routines: list


def require_tools():
    if missing := [packages for tool, packages in TOOLS.items() if not shutil.which(tool)]:
        pytest.skip(f"needs Debian's {' '.join(missing)}")


def _tool(folder, *words):
    done = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def _main(mod, calls):
    tensors = [*mod.inputs.values(), *mod.outputs.values()]
    names = [f"tensor{number}" for number in range(len(tensors))]
    types = ["float" if type_.dtype == np.float32 else f"{type_.dtype}_t" for type_ in tensors]
    arrays = [
        f"{type_} {name}[{np.prod(t.shape, dtype=int)}]" for type_, name, t in zip(types, names, tensors, strict=True)
    ]
    count = len(mod.inputs)
    return _MAIN.format(
        declarations="\n".join(f"static {each};" for each in [*arrays, *["model_state state"] * bool(mod.state)]),
        reset="model_reset(&state);" * bool(mod.state),
        calls=len(calls),
        reads=" ".join(f"if (host(READ, given, (uintptr_t){name}, sizeof {name})) fail();" for name in names[:count]),
        writes=" ".join(f"host(WRITE, made, (uintptr_t){name}, sizeof {name});" for name in names[count:]),
        arguments=", ".join(["&arena", *["&state"] * bool(mod.state), *names]),
    )


def run_on_cortex_m(mod, folder, calls, flags=("-mcpu=cortex-m4", "-O2")):
    """Each call's inputs in turn, in one program."""
    require_tools()
    span.to_c(mod, folder)
    (folder / "main.c").write_text(_main(mod, calls))
    (folder / "layout.ld").write_text(_LAYOUT)
    (folder / "given").write_bytes(b"".join(np.asarray(value).tobytes() for inputs in calls for value in inputs))
    sources = ["main.c", "model.c", "model_weights.c"]
    linking = ["-nostartfiles", "-T", "layout.ld", "-o", "main.elf", "-lm"]
    _tool(folder, "arm-none-eabi-gcc", *_PROCESSOR, *WARNINGS, *flags, *sources, *linking)
    board = ["-machine", "mps2-an386", "-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
    _tool(folder, "qemu-system-arm", *board, "-icount", "shift=0", "-semihosting", "-kernel", "main.elf")
    fields = [(f"output{number}", t.dtype, t.shape) for number, t in enumerate(mod.outputs.values())]
    made = np.fromfile(folder / "made", [*fields, ("ticks", "<u4"), ("stack", "<u4")])
    text, data, variables = map(int, _tool(folder, "arm-none-eabi-size", "main.elf").splitlines()[1].split()[:3])
    symbols = _tool(folder, "arm-none-eabi-nm", "--just-symbols", "main.elf").split()
    return Run(
        [[np.asarray(call[name]) for name, *_ in fields] for call in made],
        text + data,
        data + variables + int(made["stack"].max()),
        int(made["ticks"].max()) * _INSTRUCTIONS_PER_TICK,
        [symbol for symbol in symbols if _FLOAT_ROUTINE.fullmatch(symbol)],
    )
