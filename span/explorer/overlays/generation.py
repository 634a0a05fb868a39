"""Two language models, step by step."""

from collections.abc import Iterator
from dataclasses import replace

from span.debug.compare.decoding.report import Generation, StepRow
from span.explorer.overlays.comparison import errors
from span.explorer.overlays.interface import Fact, Mark, Overlay, Plot, Point, Tone

# The worst first.
_VERDICTS: dict[str, tuple[Tone, str]] = {
    "fault": ("bad", "at fault"),
    "differs": ("bad", "different"),
    "affected": ("warn", "affected"),
    "rounding": ("good", "rounding"),
    "equal": ("good", "equal"),
}


def steps(report: Generation) -> Iterator[Overlay]:
    """The layers are shown as in any comparison. In a second overlay, a step with a fault leads to its layer."""
    [layers] = errors(report)
    marks = {row.step: _step(row, report) for row in report.steps}
    points = [Point(row.step, row.kl, marks[row.step]) for row in report.steps]
    first = next((point for point in points if point.mark and point.mark.tone == "bad"), None)
    ends = ("prompt", f"step {max(marks, default=0)}")
    ranked = sorted(report.steps, key=lambda row: (list(_VERDICTS).index(row.verdict), _harm(row)))
    yield layers
    yield replace(
        layers,
        name="Steps",
        findings=[marks[row.step] for row in ranked],
        marks=[],
        notes=[*_texts(report), *report.notes],
        plots=[Plot("KL divergence", points, ends, logarithmic=True, rule=first and (first, "first bad step"))],
    )


def _harm(row: StepRow) -> float:
    """Of steps that are wrong the earliest matters most, and of the others the one that strays furthest."""
    return -row.kl if row.verdict == "rounding" else row.step


def _step(row: StepRow, report: Generation) -> Mark:
    tone, badge = _VERDICTS[row.verdict]
    fault = next((fault for fault in report.faults if fault.step == row.step), None)
    ours, theirs = (", ".join(map(repr, tokens)) for tokens in (row.tokens, row.other_tokens))
    facts: list[Fact] = [("next token", ours, theirs), ("top1", f"{row.top1:.3g}"), ("kl", f"{row.kl:.2g}")]
    facts += [("max error", f"{row.max_abs_error:.3g}"), ("SQNR", f"{row.sqnr_db:.1f} dB")]
    return Mark(
        (fault.expr or fault.span) if fault else None,
        tone,
        badge,
        (fault and fault.note) or (f"both choose {ours}" if ours == theirs else f"{ours} against {theirs}"),
        other=fault.other_expr if fault and report.other_mod else None,
        title=f"step {row.step}" if row.step else "step 0, the prompt",
        facts=facts,
    )


def _texts(report: Generation) -> Iterator[str]:
    for prompt, ours, theirs in zip(report.prompts, report.texts, report.other_texts, strict=True):
        if ours == theirs:
            yield f"After {prompt!r}, both write {ours!r}."
        else:
            yield f"After {prompt!r}, {report.titles[0]} writes {ours!r}, and {report.titles[1]} writes {theirs!r}."
