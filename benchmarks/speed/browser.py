"""A headless Chromium, for testing and timing the report."""

import os
import shutil

from selenium import webdriver


def start_chromium() -> webdriver.Chrome:
    """Start a browser through the `chromedriver` on the PATH."""
    if not (driver := shutil.which("chromedriver")):
        raise FileNotFoundError("There is no chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in "headless", "disable-gpu", "disable-background-networking", "window-size=1400,1000":
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
