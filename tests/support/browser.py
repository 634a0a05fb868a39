"""Headless Chromium, for the explorer's tests and benchmark."""

import contextlib
import os
import shutil

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_NO_BACKGROUND_TRAFFIC = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def chromium_path():
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium_path(), args=_NO_BACKGROUND_TRAFFIC)
        yield browser
        browser.close()
