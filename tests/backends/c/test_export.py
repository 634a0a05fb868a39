"""The files that `to_c` writes."""

import re

import numpy as np
import pytest

import span
from span import ops
from span.ir.op import get_op
from span.passes.specialization import specialize
from tests.support import odd_modules
from tests.support.c_target import compile_c, run_exported
from tests.support.commands import span_command
from tests.support.like_numpy import module_of, whole_numbers
from tests.support.matching import MODEL, assert_matches, sample
from tests.support.random_graphs import random_inputs, random_module

HOSTILE = ["*/ int boom = ; /*", "a /* b", "x*\\\n/ boom", "*??/\n/", 'q"; boom("', "\u202e", "int", "a-b", "a.b"]


def node(expr, name, line):
    return span.set_span(expr, span.Origin("test", name, "Op", frames=(span.Frame("/src/net.py", line),)))


def dense(x):
    product = node(ops.linear(x, span.const(sample(7, 5)), span.const(sample(7))), "fc", 10)
    return node(ops.tanh(node(product * 2, "scale", 11)), "act", 12)


def source_of(mod, folder, **options):
    span.to_c(mod, folder, **options)
    return (folder / "model.c").read_text()


@pytest.mark.parametrize("seed", range(3))
def test_programs_with_state_run_clean_under_the_sanitizers(on_c, seed, tmp_path):
    mod = random_module(seed, state=True)
    calls = [list(random_inputs(mod, call).values()) for call in range(3)]
    reference = span.create_executor("vm", mod).evaluate()
    assert_matches(run_exported(mod, tmp_path, calls), [reference.outputs_for(inputs, {}) for inputs in calls], MODEL)


def test_optimised_code_has_no_warnings(on_c, tmp_path):
    mod = specialize(odd_modules.layers(), {"image": (1, 2, 9, 3)})
    calls = [[whole_numbers(1, 2, 9, 3, dtype="int8", seed=seed)] for seed in range(2)]
    reference = span.create_executor("vm", mod).evaluate()
    assert_matches(run_exported(mod, tmp_path, calls, ["-O3"]), [[reference(*inputs)] for inputs in calls])
    header = (tmp_path / "model.h").read_text()
    assert "MODEL_in_image_SCALE 0.5f" in header and "MODEL_in_image_ZERO_POINT (-1)" in header


def test_states_may_trade_places(on_c, tmp_path):
    a, b = span.var("a", (2,)), span.var("b", (2,))
    state = {"a": span.State(a.type, np.float32([1, 2])), "b": span.State(b.type, np.float32([0, 0]))}
    mod = span.Module(span.Function([a, b], span.Tuple([a, b, ops.flip(a, [0])])), state=state)
    assert [x.tolist() for (x,) in run_exported(mod, tmp_path, [[]] * 4)] == [[1, 2], [0, 0], [2, 1], [0, 0]]


def test_a_chain_is_one_loop_that_keeps_every_origin(tmp_path):
    source = source_of(module_of(dense, [sample(3, 5)]), tmp_path)
    names = [("fc", 10), ("scale", 11), ("act", 12)]
    assert "".join(f"/* {name} (Op) at net.py:{line} */\n" for name, line in names) + "BLOCK void block0_" in source
    assert "block1" not in source and "#line" not in source and "/src" not in source


def test_origins_that_a_pass_fused_are_listed(tmp_path):
    source = source_of(specialize(odd_modules.layers(), {"image": (1, 2, 9, 3)}), tmp_path)
    assert "/* norm (Op, module net.norm) at block.py:16 */" in source
    assert "/* conv (Op, module net.conv) at block.py:14 */" in source


def test_line_directives(on_c, tmp_path):
    mod, x = module_of(dense, [sample(3, 5)]), sample(3, 5)
    assert_matches(run_exported(mod, tmp_path, [[x]], ["-g"], line_directives=True), [span.run(mod, [x])])
    lines = (tmp_path / "model.c").read_text().splitlines()
    for text, line in [("= multiply_add_f32(", 10), ("* 2.0f", 11), ("tanhf(", 12)]:
        before = {lines[at - 1] for at, code in enumerate(lines) if text in code}
        assert before == {f'#line {line} "/src/net.py"'}
    restored = [(at + 2, code) for at, code in enumerate(lines) if code.endswith('"model.c"')]
    assert restored and all(code == f'#line {following} "model.c"' for following, code in restored)


@pytest.mark.parametrize("line_directives", [False, True])
def test_names_stay_text(on_c, line_directives, tmp_path):
    names, params, results = [*odd_modules.AWKWARD_NAMES, *HOSTILE], [], []
    for number, name in enumerate(names):
        origin = span.Origin(name, name, name, name, (span.Frame(name, 2**30 * number, name),))
        params.append(span.set_span(span.var(name, (2,)), origin))
        scaled = params[-1] * span.Constant(sample(2, seed=number), name=name)
        check = get_op("check")(ops.less(ops.reduce_sum(scaled), 9), message=name)
        results.append(span.set_span(get_op("after")(check, scaled), origin))
    mod, inputs = span.Module(span.Function(params, span.Tuple(results)), output_names=names), [sample(2)] * len(names)
    assert_matches(run_exported(mod, tmp_path, [inputs], [], line_directives=line_directives), [span.run(mod, inputs)])


def test_weights_keep_their_bits_and_are_stored_once(on_c, tmp_path):
    special = np.float32([np.nan, -np.inf, -0.0, 1e-45, 3.4028235e38, 0.1])
    arrays = [special, sample(5000), sample(5000).copy(), sample(9, dtype="float16"), sample(4100, dtype="float64")]
    arrays += [whole_numbers(size, dtype=dtype) for size in (9, 4200) for dtype in ("int8", "int64", "uint64")]
    mod = module_of(lambda: [span.Constant(array) for array in arrays], [])
    [outputs] = run_exported(mod, tmp_path, [[]], [])
    assert [output.tobytes() for output in outputs] == [array.tobytes() for array in arrays]
    assert (tmp_path / "model_weights.c").read_text().count("const ") == len(arrays) - 1


def test_two_models_link_into_one_program(on_c, tmp_path):
    for name in ("first", "second"):
        span.to_c(module_of(dense, [sample(3, 5)]), tmp_path, name=name)
    main = '#include "first.h"\n#include "second.h"\nint main(void) { return first_error(0) == second_error(1); }\n'
    (tmp_path / "main.c").write_text(main)
    compile_c(tmp_path, *(path.name for path in tmp_path.glob("*.c")), "-o", "main", "-lm")
    assert not re.search(r"alloc|printf", (tmp_path / "first.c").read_text())


def test_bad_arguments(tmp_path):
    mod = module_of(dense, [sample(3, 5)])
    for name in ("", "1st", "a-b", "../x", "math", "in", None):
        with pytest.raises(span.UsageError, match="cannot name C files"):
            span.to_c(mod, tmp_path, name=name)
    with pytest.raises(span.UsageError, match="expected a Module"):
        span.to_c((mod, {}), tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(span.UsageError, match="cannot make the folder"):
        span.to_c(mod, tmp_path / "file")


def test_a_failed_write_replaces_nothing(tmp_path):
    (tmp_path / "model.h").write_text("old")
    (tmp_path / "model_weights.c").mkdir()
    with pytest.raises(span.UsageError, match="cannot write"):
        span.to_c(module_of(dense, [sample(3, 5)]), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h", "model_weights.c"]
    assert (tmp_path / "model.h").read_text() == "old"


def test_the_command(tmp_path):
    span.save(module_of(dense, [sample(3, 5)]), tmp_path / "m.span")
    printed = span_command(
        "export", tmp_path / "m.span", "-o", tmp_path / "out", "--format", "c", "--name", "net", "--line-directives"
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["net.c", "net.h", "net_weights.c"]
    assert '#line 12 "' in (tmp_path / "out" / "net.c").read_text()
    assert "flash: 168 bytes of weights" in printed.output
    assert "RAM:   160 bytes (arena 16, state 0, inputs and outputs 144)" in printed.output
