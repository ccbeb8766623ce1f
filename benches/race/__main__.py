"""Measures modelet beside Triton, MLServer, Infinity and the bare engines, and prints Markdown tables."""

import argparse
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from . import avx2, chart, endurance, latency, pictures, quantizers, text, throughput
from .report import ON_OWN_CONVOLUTIONS, Figures, markdown
from .servers import TOOLS
from .throughput import CORES, Bench
from .workloads import WORKLOADS

# For each field of Figures: how it is measured, and on which workloads.
PARTS: dict[str, tuple[Callable[[Bench, str], Any], list[str]]] = {
    "races": (throughput.race, list(WORKLOADS)),
    "avx2": (avx2.race, ON_OWN_CONVOLUTIONS),
    "overheads": (throughput.overheads, ["mlp", "forest", "minilm-int8"]),
    "tails": (latency.tail, ["mlp", "forest"]),
    "after_swaps": (latency.after_swap, ["mlp", "mobilenet"]),
    "conversions": (endurance.conversion_seconds, ["tflite-f32", "tflite-int8"]),
    "overloads": (endurance.overload, ["minilm-int8", "resnet50"]),
    "swaps": (endurance.swaps, ["mlp", "mobilenet"]),
    "engines": (throughput.compare_engines, list(WORKLOADS)),
    "text": (text.race, ["minilm"]),
    "pictures": (pictures.race, ["mobilenet"]),
    "quantizers": (quantizers.race, ["resnet50", "mobilenet", "minilm"]),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of modelet")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="workloads")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=int, default=3, help="the length of a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="leave out Triton, MLServer and Infinity")
    parser.add_argument("--baseline", type=Path, help="another build of modelet to compare with")
    parser.add_argument("--report", type=Path, default=Path("target/bench.md"), help="kept up to date")
    return parser.parse_args()


def describe_setting(bench: Bench) -> str:
    facts = Path("/proc/cpuinfo").read_text()
    processor = [*re.findall(r"model name\s*: (.*)", facts), platform.machine()][0]
    features = ", ".join(
        flag for flag in ["avx2", "avx512f", "avx512_vnni", "asimddp"] if flag in facts.split()
    )
    engines = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "LiteRT": "ai-edge-litert"}
    versions = ", ".join(f"{name} {version(package)}" for name, package in engines.items())
    rounds = f"Medians of {bench.rounds} rounds of {bench.seconds} s."
    return f"{len(CORES)} cores of an {processor} ({features}). {versions}. {rounds}"


def main() -> None:
    arguments = parse_arguments()
    if len(CORES) < 2:
        sys.exit("two cores are needed: one for the server and one for the load")
    models = Path(os.environ["MODELET_CACHE"], "bench-models")
    are_made = all((models / workload.file).exists() for workload in WORKLOADS.values())
    # The race on text takes its model from the hub.
    if not are_made and arguments.parts != ["text"]:
        make_models = Path(__file__).with_name("make_models.py")
        subprocess.run([TOOLS / "venv", "models", "python", make_models, models], check=True)
    bench = Bench(
        arguments.binary.absolute(),
        models,
        arguments.seconds,
        arguments.rounds,
        not arguments.no_peers,
        arguments.baseline,
    )
    figures, failures = Figures(describe_setting(bench)), []
    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        measure, names = PARTS[part]
        for name in (name for name in names if name in arguments.only):
            print(f"{part}: {name}", file=sys.stderr, flush=True)
            # One failure should not cost the minutes that the other figures took.
            try:
                getattr(figures, part)[name] = measure(bench, name)
            except Exception as error:
                failures.append(f"{part} failed on {name}: {error!r}")
                print(failures[-1], file=sys.stderr)
            arguments.report.write_text(markdown(figures))
    if figures.races:
        arguments.report.with_suffix(".svg").write_text(chart.draw(markdown(figures)))
    print(markdown(figures))
    sys.exit("\n".join(failures) or None)


main()
