"""Each page's commands and snippets run, in its order and in a folder of its own, and its links lead somewhere."""

import dataclasses
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import onnxruntime as ort
import pytest

from ortdiff import cli
from ortdiff.hunts import Hunt
from ortdiff.report.data import FindingReport
from ortdiff.report.fix import ChangeReport, FixReport, Repair, Side
from ortdiff.results import Generation, NodeReport, OutputReport
from tests import kernels, reference
from tests.adapters import require_f16_runtime
from tests.manual import PAGES, ROOT, X, steps, write_stand_ins
from tests.models import normal
from tests.runtimes import FIXED_JSEP, OLD_JSEP, RECENT_WEB, require

NOT_RUN = {
    r"pip install|^sudo apt|micromamba create": "it installs packages",
    r"^scripts/check": "it runs this suite",
    r"^python benchmarks/": "it downloads large models and takes minutes",
    r"record http:": "it waits for a person to use the page",
    r"^ortdiff bisect model\.onnx .*@": "the guide to reporting a bug runs such a search, and browsers are slow",
    r"--serve ": "it waits for a person's browser or phone",
    r"http\.server": "it serves until it is stopped",
}
# The suite fetches no other releases, and nothing from the hub.
STAND_INS = {
    r"web-jsep@[\d.]+\.\.[\d.]+": f"{OLD_JSEP}..{FIXED_JSEP.partition('@')[2]}",
    r"web-jsep@(?!1\.17)[\d.]+": FIXED_JSEP,
    r"(?<=--target )web(@[\d.]+)?(?= |$)": RECENT_WEB,
    r"hf://\S+": "hub/model.onnx",
    r"^VK_ICD_FILENAMES=\S+ ": "",  # scripts/check has set it
    r"--generate \d+": "--generate 3",
}


def reason_not_to_run(step):
    return step.language == "shell" and next((why for key, why in NOT_RUN.items() if re.search(key, step.text)), None)


def run_command(text, shown, capsys):
    for pattern, stand_in in STAND_INS.items():
        text = re.sub(pattern, stand_in, text)
    program, *arguments = shlex.split(text, comments=True)
    assert program == "ortdiff", f"no way to run {text!r}; give the reason in NOT_RUN"
    if any(word.startswith("web") for word in arguments):
        require("web")
    status = cli.run(arguments)
    printed = capsys.readouterr()
    assert status in (0, 1), f"{text}\n{printed.err}"
    if shown:
        assert status == bool(re.match("FAIL|SHIP.*did not pass", shown[0])), f"{text}\n{printed.out}"
    for line in shown:
        pattern = re.escape(line.removesuffix(" …"))
        if "cosine" in line:  # what rounding leaves differs from one adapter to the next
            pattern = re.sub(r"\d[\d\\.e-]*\d", r"\\S+", pattern)
        assert re.search(pattern, " ".join(printed.out.split())), f"{text}\ndoes not print: {line}\n{printed.out}"


def run_python(code, capsys):
    if "@op(" in code:
        Path("my_kernels.py").write_text(code)
        assert cli.run(["model.onnx", "--kernels", "my_kernels.py"]) == 0, capsys.readouterr()
        return
    names = {"x": X, "check": kernels.check, "normal": normal, "ort": ort}
    if "add_provider_for_devices" in code:
        names |= {"options": ort.SessionOptions(), "device": ort.get_ep_devices()[0]}
    if "import ortdiff" not in code:
        code = f"import ortdiff\n{code}"
    exec(code, names)
    for name, function in names.items():
        if name.startswith("test_"):
            function()


def run_javascript(code):
    """With no browser: it shows that the snippet is whole, and names nothing else."""
    require("web")
    given = "const model = '', feeds = {x: [1n, NaN]}, ort = {InferenceSession: {create() {}}};"
    subprocess.run(["node", "--eval", given + code], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if not all(map(reason_not_to_run, steps(page)))])
def test_a_page_works_as_written(page, tmp_path, monkeypatch, capsys):
    runnable = [step for step in steps(page) if not reason_not_to_run(step)]
    if any(re.search("fp16|float16|ort-webgpu", step.text) for step in runnable):
        require_f16_runtime()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    write_stand_ins(tmp_path, page)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "140")
    for step in runnable:
        match step.language:
            case "shell":
                run_command(step.text, step.shown, capsys)
            case "python":
                run_python(step.text, capsys)
            case "js":
                run_javascript(step.text)
            case "json":
                json.loads(step.text)
            case "text":  # what a run on some other model printed
                pass
            case "toml":  # the commands after it read it
                Path("ortdiff.toml").write_text(step.text)
            case other:
                pytest.fail(f"no way to run a block of {other}")


def test_every_exception_is_needed():
    commands = [step.text for page in PAGES for step in steps(page) if step.language == "shell"]
    assert [key for key in (*NOT_RUN, *STAND_INS) if not any(re.search(key, text) for text in commands)] == []


def prose(path):
    return re.sub(r"^```.*?^```$", "", path.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(path):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(ROOT / page)):
        name, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / name if name else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_list_of_options_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run: python -m tests.reference"


def test_the_manual_stays_short():
    assert sum(len((ROOT / page).read_text("utf-8").split()) for page in PAGES) < 20_000


def test_the_readme_leads_to_every_page():
    assert {(ROOT / page).resolve() for page in PAGES[1:]} <= {path for path, _ in links("README.md")}


def test_the_json_page_names_every_field():
    reports = (FixReport, FindingReport, NodeReport, OutputReport, Generation, Hunt, Repair, ChangeReport, Side)
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/json.md").read_text("utf-8"))) | {"command"}  # not in the JSON
    assert [field.name for each in reports for field in dataclasses.fields(each) if field.name not in named] == []
