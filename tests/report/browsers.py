"""Chromium and Firefox behind one small interface, with real mouse and key events.

Playwright cannot drive a distribution's Firefox, so that one is spoken to in WebDriver BiDi.
"""

import itertools
import json
import os
import subprocess
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

from ortdiff.targets.web.hosts import Host, installed

PATIENCE = 60  # seconds
KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Control": "\ue009",
    "Escape": "\ue00c",
    "PageDown": "\ue00f",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


class Page:
    """Each action waits until the page has been drawn again."""

    def __init__(self):
        self.problems = []  # whatever the page threw or logged, a request that its policy refused too

    def open(self, url, width=1280, height=800):
        self._goto("about:blank")
        self._resize(width, height)
        self._goto(url)
        self.settle()

    def settle(self):
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))")

    def each(self, selector, expression):
        """Its value for each element `e` that is shown."""
        shown = f"[...document.querySelectorAll({json.dumps(selector)})].filter(e => e.checkVisibility())"
        return self.value(f"{shown}.map(e => {expression})")

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "e.innerText ?? e.textContent")]

    def boxes(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def hover(self, selector, number=0, clicks=0):
        reveal = "e.scrollIntoView({block: 'center', inline: 'nearest'})"
        self.each(selector, f"(window.seen = (window.seen ?? 0) + 1) == {number + 1} && {reveal}")
        self.value("delete window.seen")
        self.settle()
        box = self.boxes(selector)[number]
        self._mouse(round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2), clicks)
        self.settle()

    def click(self, selector, number=0):
        self.hover(selector, number, clicks=1)

    def press(self, *chords):
        for chord in chords:
            self._press(chord)
        self.settle()

    def go_back(self):
        self.value("new Promise(done => (addEventListener('hashchange', () => done(), {once: true}), history.back()))")
        self.settle()

    def pasted(self):
        self.value("document.body.appendChild(document.createElement('textarea')).focus()")
        self.press("Control+v")
        return self.value("(area => (area.remove(), area.value))(document.querySelector('textarea'))")


class Chromium(Page):
    def __init__(self, page):
        super().__init__()
        self._page, self._goto, self._press = page, page.goto, page.keyboard.press
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", lambda message: self.problems.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or self.problems.append(request.url))

    def value(self, expression):
        return self._page.evaluate(f"() => {expression}")

    def reload(self):
        self._page.reload()
        self.settle()

    def leave_and_come_back(self):
        self._page.goto("about:blank")
        self._page.go_back()
        self.settle()

    def _resize(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def _mouse(self, x, y, clicks):
        self._page.mouse.move(x, y)
        if clicks:
            self._page.mouse.click(x, y, click_count=clicks)


class Firefox(Page):
    def __init__(self, socket):
        super().__init__()
        self._socket, self._ids = socket, itertools.count()
        self._ask("session.new", capabilities={})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._tab = self._ask("browsingContext.create", type="tab")["context"]

    def value(self, expression):
        code = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        answer = self._ask("script.evaluate", expression=code, target={"context": self._tab}, awaitPromise=True)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def reload(self):
        self._ask("browsingContext.reload", context=self._tab, wait="complete")
        self.settle()

    def leave_and_come_back(self):
        self._goto("about:blank")
        self._ask("browsingContext.traverseHistory", context=self._tab, delta=-1)
        deadline = time.monotonic() + PATIENCE
        while self._ask("browsingContext.getTree", root=self._tab)["contexts"][0]["url"] == "about:blank":
            assert time.monotonic() < deadline, "Firefox did not go back"
            time.sleep(0.05)
        self.value("document.readyState == 'complete' || new Promise(done => addEventListener('load', () => done()))")
        self.settle()

    def _ask(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(PATIENCE)))["type"] == "event":
            self.problems.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def _goto(self, url):
        self._ask("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def _resize(self, width, height):
        self._ask("browsingContext.setViewport", context=self._tab, viewport={"width": width, "height": height})

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._ask("input.performActions", context=self._tab, actions=[source])

    def _mouse(self, x, y, clicks):
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._perform("pointer", [{"type": "pointerMove", "x": x, "y": y}, *click * clicks])
        self._ask("input.releaseActions", context=self._tab)  # or the next click would count as a double one

    def _press(self, chord):
        keys = [KEYS.get(key, key) for key in chord.split("+")]
        down = [{"type": "keyDown", "value": key} for key in keys]
        self._perform("key", down + [{"type": "keyUp", "value": key} for key in reversed(keys)])


@contextmanager
def launched(engine, folder):
    executable = installed(engine)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {engine} is installed")
    if engine == "Chromium":
        with sync_playwright() as playwright:
            yield Chromium(playwright.chromium.launch(executable_path=executable).new_page(offline=True))
        return
    host = Host(executable)
    for name, text in host.profile().items():  # it keeps Firefox off the network
        (folder / name).write_text(text)
    command = [executable, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    environment = os.environ | dict.fromkeys(host.homes(), str(folder))
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with connect(_address(folder / "WebDriverBiDiServer.json"), proxy=None, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def _address(announcement):
    deadline = time.monotonic() + PATIENCE
    while not (announcement.exists() and announcement.read_text().strip().endswith("}")):
        assert time.monotonic() < deadline, "Firefox did not start"
        time.sleep(0.05)
    return "ws://{ws_host}:{ws_port}/session".format(**json.loads(announcement.read_text()))
