import pytest

import span
from span.text.printer import Printer
from tests.support.odd_modules import ODD_MODULES, layers

SHORT = """\
state %total: Tensor[(2,), float32] = Tensor[(2,), float32]([0.25, -1.0])

def @main(%image: Tensor[(batch, 2, height, 3), int8], %total: Tensor[(2,), float32]) -> \
(Tensor[(batch, 1, floordiv(height + 1, 2), 3), float32], Tensor[(2,), float32]) {
  %0 = dequantize(%image, 0.5, int8(-1)) /* real @ block.py:12 */;
  %1 = conv(%0, $conv.weight, strides=[2, 1], padding=[[1, 1], [1, 1]]) /* norm @ block.py:16 + conv */;
  %2 = reduce_sum(%total) /* act_PART_0 @ block.py:17 */;
  %3 = add(%1, %2) /* act_PART_1 @ block.py:17 */;
  %4 = relu(%3) /* act @ block.py:17 */;
  %5 = multiply(%total, 2.0) /* outputs_PART_0 @ block.py:18 */;
  (%4, %5) /* outputs @ block.py:18 */
}"""


def test_the_short_text():
    assert str(layers()) == SHORT


def test_the_full_text_adds_recovered_origins_outer_frames_and_absorbed_nodes():
    text = layers().astext(detail="full")
    for detail in ("+ conv + dense/BiasAdd */", "/models/net.py:7", 'span("drop"', 'outputs(names=["scores"])'):
        assert detail in text
        assert detail not in SHORT


@pytest.mark.parametrize("build", ODD_MODULES)
@pytest.mark.parametrize("full", [False, True])
def test_every_line_of_a_body_ends_in_its_span_and_stays_printable(build, full):
    for text, expr in Printer(build(), full=full).lines():
        assert text.isprintable()
        assert text.count("/*") == text.count("*/") == (expr is not None)
        assert expr is None or text.endswith((" */", " */;"))


def test_an_unknown_detail_is_refused():
    with pytest.raises(span.UsageError, match='"short" or "full"'):
        layers().astext(detail="long")
