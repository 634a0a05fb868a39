"""`choose_precision` beside other searches for the layers to keep in float32, on five pretrained models.

The quantisers calibrate on 16 samples. Each search is given 16 more, and its answer is judged on a third 16 too. We are
asked for 6 dB more than the plain conversion has, and for 20 dB at least. Each peer is asked for what our file reached
on the given samples, so that the quality is equal. Our list goes to onnxruntime's quantiser in `int8`, and to NNCF's in
`nncf-int8`. Time is the process's CPU time. Every row is kept in the cache, so a run can be stopped and taken up.
"""

import argparse
import json
import logging
import warnings
from functools import partial

from benchmarks.precision_search import searches
from benchmarks.precision_search.networks import FOLDER, NETWORKS
from span.support.rendering import Table

GAIN, LEAST = 6, 20
SEARCHES = {
    "float16": {
        "plain": searches.plain_float16,
        "ours": searches.ours_float16,
        "amp": searches.automatic_mixed_precision,
        "amp-on-cpu": partial(searches.automatic_mixed_precision, rounding=False),
    },
    "int8": {
        "plain": searches.plain_int8,
        "ours": searches.ours_int8,
        "local-error": searches.local_error,
        "nncf": searches.accuracy_aware,
    },
    "nncf-int8": {
        "plain": searches.plain_nncf,
        "ours": searches.ours_nncf,
        "nncf": searches.accuracy_aware,
    },
}


def row_path(name, precision, search):
    return FOLDER / "rows" / f"{name}_{precision}_{search}.json"


def measured(name, precision, search, limit):
    """A row that was stopped is measured again if it now has more time."""
    path = row_path(name, precision, search)
    if path.exists() and not ((row := json.loads(path.read_text())).get("stopped") and row["seconds"] < limit):
        return row
    if search == "plain":
        row = SEARCHES[precision][search](name)
    else:
        base = measured(name, precision, "plain" if search == "ours" else "ours", limit)["given"]
        bound = round(max(base + GAIN, LEAST) if search == "ours" else base, 1)
        row = {"bound": bound, **SEARCHES[precision][search](name, bound, limit)}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(row))
    return row


def _state(row):
    return "stopped" if row.get("stopped") else row.get("status", "")


def table():
    forms = {
        "bound": ".1f",
        "given": ".1f",
        "others": ".1f",
        "share": ".1%",
        "seconds": ".0f",
        "runs": "",
        "layers": "",
    }
    keys = [(name, precision, search) for precision, its in SEARCHES.items() for name in NETWORKS for search in its]
    rows = {key: json.loads(row_path(*key).read_text()) for key in keys if row_path(*key).exists()}
    cells = [
        [*key, *(format(row[x], form) if x in row else "" for x, form in forms.items()), _state(row)]
        for key, row in rows.items()
    ]
    figures = ["asked, dB ", "given ", "others ", "float32 ", "seconds ", "runs ", "nodes "]
    return Table.without_empty_columns(["model", "precision", "search", *figures, ""], cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=list(NETWORKS), default=list(NETWORKS))
    parser.add_argument("--precisions", nargs="*", choices=list(SEARCHES), default=list(SEARCHES))
    parser.add_argument("--searches", nargs="*", help="By default, all.")
    parser.add_argument("--limit", type=float, default=1200, help="The seconds after which a peer is stopped.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for name in arguments.models:
        for precision in arguments.precisions:
            for search in SEARCHES[precision]:
                if not arguments.searches or search in arguments.searches:
                    measured(name, precision, search, arguments.limit)
    print("\n".join(table().lines()))


if __name__ == "__main__":
    main()
