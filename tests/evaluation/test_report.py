"""The report's file, and its page in headless Chromium."""

import json
import re
from pathlib import Path

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from darknet_py import DarknetError
from darknet_py.evaluation import evaluate
from darknet_py.evaluation.report import contents, pictures
from support import scripted
from support.browser import browser  # noqa: F401 - a fixture
from support.helpers import model_files, run, write

A, B, C = (0.2, 0.2, 0.2, 0.2), (0.5, 0.5, 0.2, 0.2), (0.8, 0.8, 0.2, 0.2)
MARKUP = "</script><img src=x onerror=document.title='ran'> $data <!-- кот"
AWKWARD = "a&amp; #1 100% é"


def report(images=3):
    """Each image has a correct detection, a false one, and one of the wrong class."""
    detector = scripted.detector([[(0, 0.9, *B), (0, 0.8, *C), (0, 0.7, *A)]] * images, names=[MARKUP, "dog"])
    data = scripted.dataset({f"{AWKWARD}/{AWKWARD}{number}.png": [(0, *A), (1, *B)] for number in range(images)})
    return evaluate(detector, data, report="out/report").report


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text("utf-8"))[1])


def test_only_an_earlier_report_is_replaced():
    notes = write("out/report/notes.txt", "mine")
    assert data_of(report(2))["imageCount"] == 2
    page = report(3)
    assert data_of(page)["imageCount"] == 3
    assert sorted(page.parent.iterdir()) == [page, notes] and notes.read_text() == "mine"
    write(page, "<p>mine</p>")
    with pytest.raises(DarknetError, match="is not an earlier report"):
        report()
    assert page.read_text() == "<p>mine</p>"


def test_a_folder_that_cannot_be_made_is_refused_before_scoring():
    write("taken", "")
    detector = scripted.detector([[]])
    detector.engine = None
    with pytest.raises(DarknetError, match="taken: cannot write a report there"):
        evaluate(detector, scripted.dataset([[(0, *A)]]), report="taken")


def test_the_command(shared):
    write("valid.txt", "\n".join(map(str, sorted((shared / "data/voc-100/JPEGImages").iterdir())[:3])))
    arguments = "detector", "map", write("voc.data", "valid=valid.txt"), *model_files(shared, "yolo-lite-voc")
    done = run(*arguments, "--report", "report")
    assert done.out == run(*arguments).out and str(Path("report/index.html")) in done.err
    assert f"= {data_of(Path('report/index.html'))['map']:f}," in done.out


def test_the_page(browser, monkeypatch):  # noqa: F811
    def find(selector):
        return browser.find_elements("css selector", selector)

    def click(selector, index=0):
        browser.execute_script("arguments[0].click()", find(selector)[index])

    def texts(selector):
        return [element.get_attribute("textContent") for element in find(selector)]

    monkeypatch.setattr(pictures, "MOST_PICTURES", 2)
    monkeypatch.setattr(contents, "MOST_BOXES", 3 * 8)
    browser.set_window_size(1200, 800)
    browser.get(report(4).resolve().as_uri())
    assert browser.title == "Detector report" and not find("img")
    assert texts("#class-table .name") == [MARKUP, "dog"]
    assert texts("#kinds td:nth-child(2)") == ["4", "0", "4", "0", "0", "4", "4"]
    assert all(image.get_dom_attribute("href").startswith("data:") for image in find("image"))

    click("#confusion tr:last-child button")  # the false ones
    assert texts("#box-gallery [role=status]")[0].startswith(f"False {MARKUP}: 3 boxes in the 3 of 4 images")
    assert texts("#box-gallery figcaption") == [f"{MARKUP} 80%Background"] * 2
    click("#box-gallery .controls button")  # the third, from the disk
    address = find("#box-gallery image")[2].get_dom_attribute("href")
    browser.execute_script("window.probe = new Image(); probe.src = arguments[0]", address)
    WebDriverWait(browser, 60, 0.05).until(lambda _: browser.execute_script("return probe.complete"))
    assert browser.execute_script("return probe.naturalWidth") == 100

    click("#suspect-gallery figure button")
    label = Path(f"{AWKWARD}/{AWKWARD}0.txt").absolute()
    assert texts("#viewed .path") == [str(label.with_suffix(".png")), f"{label}:2"]
    assert len(find("#viewed .truth")) == 2 and len(find("#viewed .detection")) == 3
    click("#next")
    assert texts("#viewed .path")[0].endswith("1.png")
    click("#close")

    browser.set_window_size(400, 800)
    browser.refresh()
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert not browser.get_log("browser")


def test_the_page_of_a_detector_that_finds_nothing(browser):  # noqa: F811
    browser.get(evaluate(scripted.detector([[]]), scripted.dataset([[(0, *A)]]), report=".").report.resolve().as_uri())
    assert browser.find_element("id", "curve-best").text == "Nothing was found."
    assert len(browser.find_elements("css selector", "#worst-gallery .truth.wrong")) == 1
    assert not browser.get_log("browser")
