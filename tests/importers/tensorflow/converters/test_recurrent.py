import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
)

raw = tf.raw_ops
STEPS, STATE = sample(5, 2, 3), sample(2, 4)
LSTM = {
    "cs_prev": STATE,
    "h_prev": -STATE,
    "w": sample(7, 16),
    "b": sample(16),
    **dict(zip(["wci", "wcf", "wco"], sample(3, 4), strict=True)),
}


@pytest.mark.parametrize("options", [{"cell_clip": -1}, {"use_peephole": True, "cell_clip": 0.4}])
def test_fused_lstms(options):
    check(lambda x: raw.LSTMBlockCell(x=x, forget_bias=0.7, **LSTM, **options), STEPS[0])
    check(lambda x: [op(seq_len_max=5, x=x, **LSTM, **options) for op in (raw.BlockLSTM, raw.BlockLSTMV2)], STEPS)


def test_a_block_lstm_gives_zeros_past_its_length():
    check_both(lambda x, n: raw.BlockLSTM(seq_len_max=n, x=x, **LSTM).h, STEPS, np.int64(3))


def test_fused_gru():
    check(
        lambda x: raw.GRUBlockCell(
            x=x, h_prev=STATE, w_ru=sample(7, 8), w_c=sample(7, 4), b_ru=sample(8), b_c=sample(4)
        ),
        STEPS[0],
    )


@pytest.mark.parametrize(("merge", "blank"), [(True, -1), (False, 0)])
def test_ctc_greedy_decoding(merge, blank):
    def function(logits, lengths):
        return raw.CTCGreedyDecoder(inputs=logits, sequence_length=lengths, merge_repeated=merge, blank_index=blank)

    check_both(function, sample(11, 3, 4), np.int32([11, 0, 7]))
