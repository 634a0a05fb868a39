"""How text from a model is written so that it stays text, in the IR's syntax and on a terminal."""

import json


def quote(text: str) -> str:
    """A JSON string that holds no comment delimiter, no ` @ ` and nothing unprintable."""
    body = json.dumps(text, ensure_ascii=False)
    body = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in body)
    return body.replace("\x7f", "\\u007f").replace("*", "\\u002a").replace(" @ ", " \\u0040 ")


def printable(text: str) -> str:
    """`text` itself, or quoted if it holds a character that a terminal would act on."""
    return text if text.isprintable() else quote(text)
