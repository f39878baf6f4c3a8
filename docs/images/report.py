"""Remakes report.png: the top of the report for a default fit of the simulated traffic system.

Needs the dev extra and Chromium. Run it with `python docs/images/report.py`.
"""

import shutil
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

import scdm_dist as sd
from scdm_dist.simulators import build_system

WIDTH, SHARPNESS = 1180, 1.5


def screenshot(report: Path) -> Image.Image:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=SHARPNESS)
        page.goto(report.as_uri())
        height = page.locator(".row").first.evaluate("row => row.getBoundingClientRect().bottom + 15")
        return Image.open(BytesIO(page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": height})))


def main() -> None:
    system = build_system("traffic", variables=300, seed=0)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "simulated traffic")
        run = sd.fit(system.series(), lag=3, coordinates=system.metadata, out=folder, report=True)
        print(sd.evaluate(run, system.edges()))
        picture = screenshot(folder / "report.html")
    picture.convert("RGB").save(Path(__file__).with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    main()
