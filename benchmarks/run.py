"""Times ortdiff and its peers side by side, as whole processes, and prints a Markdown table.

python benchmarks/run.py [--repeat N] [--no-peers] [GLOB]...     GLOBs pick rows, such as 'cpu *' or '* kokoro-20'
"""

import argparse
import compileall
import contextlib
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import psutil
from workloads import model_path, workload

THREE = ["minilm-128", "piper-40", "kokoro-20"]
FOUR, LARGE = [*THREE, "smol-16"], ["kokoro-20", "llama-64"]
GROWING = ["chain-5000", "chain-50000", "layers-20", "layers-200", "kokoro-20", "kokoro-200"]
CPU, WEBGPU = ("polygraphy-cpu", "plain-cpu"), ("polygraphy-webgpu", "plain-webgpu")
CONVERTED = ["smol-16", "gpt2-16", "flan-16", "dino-224"]
PASSING = "{model} --target ort-webgpu"
# name: ortdiff's arguments or a job of jobs.py; the peer's job and that of the plain runs; the workloads
GROUPS = {
    "cpu": ("{model} --target ort:cpu", CPU, [*FOUR, "kokoro-60"]),
    "wgpu": ("{model} --target wgpu", WEBGPU, FOUR),
    "ort-webgpu": ("{model} --target ort-webgpu", WEBGPU, FOUR),
    "default": ("{model}", WEBGPU, FOUR),
    # Their peer is the passing run of the float32 original.
    "failing": ("{half} --target ort-webgpu", (PASSING, None), CONVERTED),
    "repair": ("fix {half} --target ort-webgpu -o {scratch}/fixed.onnx", (PASSING, None), CONVERTED),
    "restore": (
        "fix {model} --against {int8} --require cosine>=0.995 -o {scratch}/fixed.onnx",
        (None, WEBGPU[1]),
        ["minilm-16", "minilm-128"],
    ),
    "hunt": ("hunt-graphs", (None, None), ["chain-40"]),
    "hunt-model": ("hunt-inputs", (None, None), ["minilm-16"]),
    "record": ("record", ("application", None), ["chain-40", "minilm-16"]),
    "probe": ("probe {model} --target web -o {scratch}/site", (None, CPU[1]), ["minilm-16", "kokoro-20"]),
    "inference": ("kernels", ("provider", None), THREE),
    "growth": ("{model} --target wgpu", (None, None), GROWING),
    "growth-cpu": ("{model} --target ort:cpu", (None, None), GROWING),
    "web": ("{model} --target web", (None, "plain-web"), ["minilm-16"]),
    "against": ("{model} --target ort:cpu --against {int8} --require cosine>=0.9", (None, CPU[1]), ["minilm-128"]),
    "budget": (
        "{model} --target ort:cpu --against {int8} --require cosine>=0.9 --budget",
        (None, CPU[1]),
        ["minilm-128"],
    ),
    "floor": ("{model} --target wgpu", (None, CPU[1]), ["minilm_int8-128"]),
    "fix": ("fix {model} --to float16 -o {scratch}/fixed.onnx", (None, WEBGPU[1]), ["minilm-16", "flan-16"]),
    "generate": ("{model} --target ort:cpu --generate 32", (None, CPU[1]), ["smol-16"]),
    "matrix": (
        "{model} --against {int8} --require cosine>=0.9 -t wgpu -t ort-webgpu",
        (None, WEBGPU[1]),
        ["minilm-128"],
    ),
    "bisect": ("bisect {model} --target web@1.20.1..1.27.0", (None, "plain-web"), ["resnet-32"]),
    "repro": ("{model} --arithmetic low --repro {scratch}/repro", (None, None), ["kokoro-20"]),
    "html": ("{model} --target ort:cpu --html {scratch}/report.html", (None, None), ["piper-40", "chain-50000"]),
    "api": ("api-loop", (None, None), ["chain-40", "minilm-16"]),
    "help": ("{model} --help", (None, None), ["chain-40"]),
}
# Too slow on a software adapter, so these run only when a glob starts with "gpu".
GROUPS |= {
    "gpu-wgpu": ("{model} --target wgpu", WEBGPU, LARGE),
    "gpu-ort-webgpu": ("{model} --target ort-webgpu", WEBGPU, LARGE),
    "gpu-default": ("{model}", WEBGPU, LARGE),
    "gpu-web": ("{model} --target web", (WEBGPU[0], "plain-web"), LARGE),
    "gpu-large": ("{model}", (None, WEBGPU[1]), ["llama_4b-64"]),
}


def command(job, model, inputs, scratch):
    if "{" not in job:
        return [sys.executable, Path(__file__).with_name("jobs.py"), job, model, inputs]
    int8 = model_path("minilm_int8", 0) if "{int8}" in job else None
    half = model_path(f"{Path(model).stem}_half", 0) if "{half}" in job else None
    words = [word.format(model=model, scratch=scratch, int8=int8, half=half) for word in job.split()]
    return [sys.executable, "-m", "ortdiff", *words, "--inputs", inputs]


def resident_bytes(process):
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def measure(job, model, inputs):
    """Seconds, the peak resident memory of the process and its children, and what the job says of itself."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        arguments = command(job, model, inputs, scratch)
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(arguments, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.05)
        seconds = time.perf_counter() - start
        log.seek(0)
        lines = log.read().splitlines()
    if process.returncode not in ((0, 1) if "-m" in arguments else (0,)):
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n" + "\n".join(lines[-20:]))
    return seconds, peak, next((line.removeprefix("RESULT ") for line in lines if line.startswith("RESULT ")), None)


def cell(seconds, peak, own_words):
    return own_words or f"{seconds:.2f} s, {peak / 1e9:.2f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"])
    parser.add_argument("--repeat", type=int, default=1, help="report the median of this many runs")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()

    compileall.compile_dir(Path(__file__).parents[1] / "ortdiff", quiet=1)  # as pip has done for the peers

    @cache  # several groups share a peer
    def median(job, paths):
        return sorted(measure(job, *paths) for _ in range(options.repeat))[options.repeat // 2]

    print("| work | ortdiff | peer | times faster | plain runs |\n| --- | --- | --- | --- | --- |")
    for group, (job, others, names) in GROUPS.items():
        globs = [glob for glob in options.globs if glob.startswith("gpu") or not group.startswith("gpu")]
        for name in names:
            if any(fnmatch(f"{group} {name}", glob) for glob in globs):
                paths = workload(name)
                own = median(job, paths)
                peer, plain = (median(other, paths) if other and not options.no_peers else None for other in others)
                ratio = f"{peer[0] / own[0]:.2f}" if peer and not own[2] else ""
                peer, plain = (cell(*other) if other else "" for other in (peer, plain))
                print(f"| {group} {name} | {cell(*own)} | {peer} | {ratio} | {plain} |", flush=True)


if __name__ == "__main__":
    main()
