"""Finds the boxes for an overlay's marks, and writes it as the page's data."""

import json
import math
from typing import Any

from span.explorer.overlays.interface import Mark, Overlay, Plot, Point, Side
from span.explorer.views import View, sparse


def placed(overlay: Overlay, views: list[View]) -> dict[str, Any]:
    """`views` starts with the page's own model. A second model that the overlay brings is added to them."""
    first, second = _views_of(overlay.sides, views) if overlay.sides else (0, 0)
    marks = [*overlay.findings, *overlay.marks]
    numbers = {mark: number for number, mark in enumerate(marks)}

    def row(mark: Mark) -> list[Any]:
        amount = float(f"{mark.amount:.7g}") if math.isfinite(mark.amount) else 0
        words = [mark.badge, mark.note, mark.title, mark.facts]
        while words and not words[-1]:
            words.pop()
        return [views[first].number(mark.place), views[second].number(mark.other), mark.tone, amount, *words]

    return {
        "name": overlay.name,
        "summary": overlay.summary,
        "views": [first, second],
        "findings": len(overlay.findings),
        "marks": list(map(row, marks)),
    } | sparse(
        tone=overlay.tone,
        unit=overlay.unit,
        countsOps=overlay.counts_ops,
        notes=list(overlay.notes),
        plots=[_plot(plot, numbers) for plot in overlay.plots if len(plot.points) > 1],
        links=[[views[first].number(place), views[second].number(other)] for place, other in overlay.links],
        sides=overlay.sides and [side.title for side in overlay.sides],
    )


def _views_of(sides: tuple[Side, Side], views: list[View]) -> tuple[int, int]:
    """The page's own model is taken for the first side, unless it is the very module of the second."""

    def view_of(side: Side) -> int:
        if side.mod is None:
            return 0
        if all(view.mod is not side.mod for view in views[1:]):
            views.append(View(side.mod, side.title))
        return max(number for number, view in enumerate(views) if view.mod is side.mod)

    first, second = sides
    if second.mod is views[0].mod and first.mod is not second.mod:
        return view_of(first), 0
    return 0, view_of(second)


def _plot(plot: Plot, numbers: dict[Mark, int]) -> dict[str, Any]:
    def point(one: Point) -> list[Any]:
        # JSON has no number for these, and the script reads their names.
        y = float(f"{one.y:.4g}") if math.isfinite(one.y) else json.dumps(float(one.y))
        return [one.x, y, -1 if one.mark is None else numbers[one.mark]]

    rule = plot.rule and [plot.rule[0].x, plot.rule[1]]
    points = list(map(point, plot.points))
    bound = plot.bound if plot.bound is not None and math.isfinite(plot.bound) else None
    return {
        "title": plot.title,
        "points": points,
        "ends": plot.ends,
        "log": plot.logarithmic,
        "rule": rule,
        "bound": bound,
    }
