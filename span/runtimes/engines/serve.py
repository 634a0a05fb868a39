"""The program of a child process. It opens one engine at a time, and calls its methods for the parent."""

import faulthandler
import importlib
import os
import pickle
import signal
import sys
import types
from pathlib import Path
from typing import Any


def main() -> None:
    # Whatever a runtime prints must not get between the replies.
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.path[:] = pickle.load(requests)
    # The package's own __init__ would import all of it, which takes longer than most runs.
    sys.modules["span"] = package = types.ModuleType("span")
    package.__path__ = [str(Path(__file__).parents[2])]
    importlib.import_module("numpy")  # while the parent may still be busy
    from span.errors import SpanError

    engine: Any = None
    while requests.peek(1):
        method, arguments, seconds = pickle.load(requests)
        if method == "close":
            engine = None
            continue
        # This watchdog needs no interpreter lock, and works on if the parent is gone.
        faulthandler.dump_traceback_later(seconds, exit=True)
        reply: tuple[Any, Exception | None]
        try:
            if method == "open":
                name, path, settings = arguments
                engine = importlib.import_module(name).Engine(path, **settings)
                reply = engine.interface, None
            else:
                reply = getattr(engine, method)(*arguments), None
        except SpanError as error:
            reply = None, error
        except Exception as error:  # the parent could not unpickle a runtime's own classes
            reply = None, RuntimeError(str(error) or type(error).__name__)
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    main()
