"""The browsers that can run the page, where they are installed, and how each is started."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from ortdiff.errors import OrtdiffError

Engine: TypeAlias = Literal["Chromium", "Firefox"]

_PROFILE = "{profile}"  # in a command, where the keeper puts its temporary folder

_COMMANDS = {
    "Chromium": ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge", "msedge"),
    "Firefox": ("firefox-esr", "firefox"),
}
_MAC_PROGRAMS = {
    "Chromium": tuple(f"{name}.app/Contents/MacOS/{name}" for name in ("Google Chrome", "Chromium", "Microsoft Edge")),
    "Firefox": ("Firefox.app/Contents/MacOS/firefox",),
}
_WINDOWS_PROGRAMS = {
    "Chromium": (
        "Google/Chrome/Application/chrome.exe",
        "Chromium/Application/chrome.exe",
        "Microsoft/Edge/Application/msedge.exe",
    ),
    "Firefox": ("Mozilla Firefox/firefox.exe",),
}
_DEBIAN_PACKAGES = {"Chromium": "chromium", "Firefox": "firefox-esr"}

_CHROMIUM = (
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--disable-default-apps",
    "--disable-component-extensions-with-background-pages",
    "--disable-breakpad",
    "--disable-features=MediaRouter,OptimizationHints,Translate,NetworkTimeServiceQuerying,"
    # Rendering a window's own controls as web pages would take as long as loading the runtime.
    "InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess",
    "--password-store=basic",
    "--use-mock-keychain",
    "--disable-gpu-watchdog",  # a slow shader is no hang; --timeout decides
    "--disable-background-timer-throttling",
    "--disable-renderer-backgrounding",
    "--enable-webgpu-developer-features",  # reveals the adapter's name
)
# Whatever else it would fetch has no address.
_OFFLINE = ("--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
_WITHOUT_A_WINDOW = "--disable-vulkan-surface"
_LINUX_HARDWARE = (
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    "--use-angle=vulkan",
    _WITHOUT_A_WINDOW,
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia",  # Dawn hides shader-f16 there by default
)
_GC = "--js-flags=--expose-gc"
HARDWARE = (_GC, "--enable-gpu", "--ignore-gpu-blocklist", *(_LINUX_HARDWARE if sys.platform == "linux" else ()))
SOFTWARE = (
    # Optimising the runtime's huge functions takes many seconds of the cores that a software adapter needs.
    f"{_GC} --wasm-tiering-budget=500000000",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    # The shader then zeroes its workgroup memory itself. SwiftShader takes seconds to compile a kernel that asks it to.
    "--disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension",
)

_FIREFOX: Mapping[str, bool | int | str] = {
    "dom.webgpu.enabled": True,
    "dom.webgpu.workers.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "network.dns.disabled": True,  # whatever else it would fetch has no address
    "network.trr.mode": 5,  # nor over HTTPS
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "termsofuse.bypassNotification": True,
    "browser.preonboarding.enabled": False,
    "browser.aboutwelcome.enabled": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "browser.cache.disk.enable": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "extensions.webextensions.remote": False,
}


@dataclass(frozen=True)
class Host:
    """A browser, and what it is to compute on."""

    executable: str
    on_swiftshader: bool = False  # Chromium's own software adapter, which has no shader-f16
    is_for_application: bool = False  # a Chromium for the user's own page, which needs the network
    has_window: bool = False

    @property
    def engine(self) -> Engine:
        return "Firefox" if "firefox" in Path(self.executable).name.lower() else "Chromium"

    def command(self, url: str) -> list[str]:
        if self.engine == "Firefox":
            return [self.executable, "--headless", "--no-remote", "--profile", _PROFILE, url]
        flags = [*_CHROMIUM, *(SOFTWARE if self.on_swiftshader else HARDWARE)]
        flags += ["--remote-debugging-pipe"] if self.is_for_application else _OFFLINE
        flags = [flag for flag in flags if flag != _WITHOUT_A_WINDOW] if self.has_window else ["--headless", *flags]
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox refuses root
            flags.append("--no-sandbox")
        return [self.executable, f"--user-data-dir={_PROFILE}", *flags, url]

    def homes(self) -> list[str]:
        """The variables that say where, on Linux, it writes besides its profile."""
        return ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", *(["HOME"] if self.engine == "Firefox" else [])]

    def profile(self) -> dict[str, str]:
        """The files that its profile starts with."""
        if self.engine != "Firefox":
            return {}
        return {"user.js": "".join(f'user_pref("{key}", {json.dumps(value)});\n' for key, value in _FIREFOX.items())}


def find_browser(choice: str | None = None) -> str:
    """What `--browser` names; by default one of Chromium's family, and failing that Firefox."""
    if choice is None:
        if found := installed("Chromium") or installed("Firefox"):
            return found
        raise OrtdiffError(
            f"no Chromium, Chrome, Edge or Firefox was found; install one{how_to_install('Chromium')}, "
            "name it with --browser, or use --serve and open the page in any browser"
        )
    if found := shutil.which(os.path.expanduser(choice)):
        return os.path.abspath(found)
    # On macOS and Windows no browser is on the PATH, and Debian calls its Firefox firefox-esr.
    engines: dict[str, Engine] = {"firefox": "Firefox", "chromium": "Chromium"}
    if (engine := engines.get(choice.lower())) and (found := installed(engine)):
        return found
    present = " or ".join(filter(None, map(installed, engines.values())))
    advice = "give the path of Chromium, Chrome, Edge or Firefox" + (f", such as {present}" if present else "")
    raise OrtdiffError(f"--browser {choice!r} is not a program; {advice}")


def installed(engine: Engine) -> str | None:
    found = next(filter(None, map(shutil.which, _usual_places(engine))), None)
    return found and os.path.abspath(found)


def how_to_install(engine: Engine) -> str:
    return f" (on Debian: apt install {_DEBIAN_PACKAGES[engine]})" if sys.platform == "linux" else ""


def may_have_gpu() -> bool:
    return sys.platform != "linux" or any(any(Path("/dev").glob(name)) for name in ("dri/render*", "nvidia*", "dxg"))


def _usual_places(engine: Engine) -> Iterator[str]:
    yield from _COMMANDS[engine]
    for root in ("/Applications", os.path.expanduser("~/Applications")):
        yield from (os.path.join(root, program) for program in _MAC_PROGRAMS[engine])
    for root in filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"))):
        yield from (os.path.join(root, program) for program in _WINDOWS_PROGRAMS[engine])
