"""Real browsers, and a real `gpu-blur review`."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.support.commands import GPU_BLUR, background
from tests.support.required import needs

SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 390, "height": 780}}


def launch(driver, name, scheme="light", downloads=None):
    """Start the system's own browser. Playwright drives an unpatched Firefox by WebDriver BiDi."""
    path = shutil.which(name) or shutil.which(
        {"chromium": "chromium-browser", "firefox": "firefox-esr"}[name]
    )
    needs(path, f"{name} is not on the PATH")
    if name == "chromium":
        return driver.chromium.launch(executable_path=path)
    settings = {"layout.css.prefers-color-scheme.content-override": int(scheme == "light")}
    return driver.firefox.launch(
        channel="moz-firefox",
        executable_path=path,
        firefox_user_prefs=settings,
        downloads_path=downloads,
    )


@contextmanager
def reviewing(out, *options, command=GPU_BLUR):
    """Yield the address of a server for the results in `out`, and its process."""
    words = [*command, "review", out, "--no-browser", *options]
    with background(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        yield process.stdout.readline().strip(), process
