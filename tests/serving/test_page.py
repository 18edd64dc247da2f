"""The service's page, in headless Chromium."""

import base64
import copy

from selenium.webdriver.support.wait import WebDriverWait

from darknet_py.serving import create_app, listening
from support.browser import browser  # noqa: F401

MARKUP = "<img src=x onerror=document.title='ran'>"
DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([Uint8Array.from(atob(arguments[0]), c => c.charCodeAt(0))], arguments[1]));
document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true, cancelable: true}));
"""


def test_a_dropped_photo_shows_its_boxes(browser, detector, dog):  # noqa: F811
    def drop(content, name):
        browser.execute_script(DROP, base64.b64encode(content).decode(), name)

    def wait_for(text):
        WebDriverWait(browser, 60, 0.05).until(lambda _: text in browser.find_element("id", "status").text)

    renamed = copy.copy(detector)
    renamed.names = [MARKUP if name == "dog" else name for name in detector.names]
    with listening(create_app(renamed, api_key="k"), port=0) as address:
        browser.get(address)
        drop(dog, "<b>dog</b>.jpg")
        wait_for("Incorrect api key")
        browser.find_element("id", "key").send_keys("k\n")
        wait_for("4 found in <b>dog</b>.jpg")
        assert [item.text for item in browser.find_elements("tag name", "li")] == [
            f"{name} {score:.0%}"
            for name, score in zip([MARKUP, "truck", "bicycle", "car"], detector(dog, 0.4).confidence)
        ]
        assert browser.title == "darknet-py" and not browser.find_elements("css selector", "img, b")
        assert browser.find_element("id", "picture").is_displayed()
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert set(loaded) == {f"{address}/v1/vision/detection"}

        drop(b"text", "notes.txt")
        wait_for("not a whole image")
        assert not browser.find_element("id", "picture").is_displayed()
