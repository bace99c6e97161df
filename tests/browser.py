"""Opens the pages of `tenon report` in Chromium, and clicks through them.

One model has names that are markup. Any others are given as arguments. Needs the onnx and playwright packages.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import onnx
from playwright.sync_api import Page, sync_playwright

NAME = '</script><img src=x onerror="document.title = 1"><!--'


def write_awkward_model(path: Path) -> None:
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[9, 9] x) => (float[9, 9] y) { y = MatMul(x, x) }'
    model = onnx.parser.parse_model(text)
    model.graph.node[0].name = model.graph.output[0].name = model.graph.node[0].output[0] = NAME
    onnx.save(model, path)


def click_through(page: Page, model: Path, pictures: Path | None) -> None:
    """Each view must show something, and the slowest click is reported."""
    slowest = 0.0
    for view, choices, shown in [
        ("Steps", "#step-rows tr", "#step-text div"),
        ("Dispatches", "#graph g text", "#kernel-code div"),
        ("Profile", "#profile-rows tr", "#profile-rows td"),
    ]:
        page.get_by_role("link", name=view).click()
        elements = page.locator(choices).all()
        for element in [*elements[:24], elements[-1], elements[len(elements) // 3]]:
            start = time.perf_counter()
            element.click(position={"x": 5, "y": 5})
            assert page.locator(shown).first.is_visible()
            slowest = max(slowest, time.perf_counter() - start)
        if pictures:
            page.screenshot(path=pictures / f"{model.parent.name}-{view}.png")
    print(f"{model}: the slowest click took {slowest:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--tenon", default="target/debug/tenon")
    parser.add_argument("--chromium", default="/usr/bin/chromium")
    parser.add_argument("--pictures", type=Path, help="a folder for a screenshot of each view")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_awkward_model(awkward := Path(folder, "model.onnx"))
        browser, report = playwright.chromium.launch(executable_path=options.chromium), Path(folder, "report.html")
        for model in [awkward, *options.models]:
            subprocess.run([options.tenon, "report", model, "--output", report], check=True, capture_output=True)
            page, events = browser.new_page(viewport={"width": 1400, "height": 800}), list[object]()
            page.on("pageerror", events.append)
            page.on("console", events.append)
            page.goto(report.as_uri())
            click_through(page, model, options.pictures)
            assert (events, page.title(), page.locator("img").count()) == ([], str(model), 0), events
            assert model != awkward or NAME in page.locator("#profile-rows").inner_text()


if __name__ == "__main__":
    main()
