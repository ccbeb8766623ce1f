"""The figures, as Markdown tables for docs/performance.md."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .endurance import SWAPS, Overload
from .latency import AfterSwap, Tail
from .pictures import LOOP
from .quantizers import FLOAT, OURS, RIVALS, Outcome
from .text import BARE, TextResult
from .throughput import Result
from .workloads import WORKLOADS

Cell = str | float | None
SERVERS = ["modelet", "Triton", "MLServer"]
BARE_ENGINES = ["ONNX Runtime", "OpenVINO", "LiteRT"]
ON_OWN_CONVOLUTIONS = ["mobilenet", "tflite-f32", "tflite-int8"]


@dataclass
class Figures:
    """Each by workload."""

    setting: str
    races: dict[str, Result] = field(default_factory=dict)
    avx2: dict[str, Result | None] = field(default_factory=dict)
    engines: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    overheads: dict[str, dict[str, float]] = field(default_factory=dict)
    tails: dict[str, Tail | None] = field(default_factory=dict)
    after_swaps: dict[str, AfterSwap] = field(default_factory=dict)
    overloads: dict[str, Overload] = field(default_factory=dict)
    swaps: dict[str, list[float]] = field(default_factory=dict)
    conversions: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, dict[str, float]] = field(default_factory=dict)
    quantizers: dict[str, dict[str, Outcome]] = field(default_factory=dict)
    text: dict[str, TextResult] = field(default_factory=dict)


def text(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"


def table(title: str, header: list[str], rows: Iterable[list[Cell]]) -> str:
    lines = [f"| {' | '.join(map(text, row))} |" for row in rows]
    rule = "|---" * len(header) + "|"
    return "\n".join([f"### {title}", "", f"| {' | '.join(header)} |", rule, *lines, "", ""]) if lines else ""


def goal(what: str, figure: float, bound: float, *, at_least: bool) -> list[Cell]:
    is_met = figure >= bound if at_least else figure <= bound
    return [what, figure, f"{'at least' if at_least else 'at most'} {bound}", "yes" if is_met else "**no**"]


def goals(figures: Figures) -> Iterator[list[Cell]]:
    for name, result in figures.races.items():
        ours, triton = result.speed["modelet"], result.speed.get("Triton")
        if not WORKLOADS[name].is_small:
            share = ours.per_second / max(result.bare.values())
            bound = 1 if name in ON_OWN_CONVOLUTIONS else 0.9
            yield goal(f"{name}: rate over the fastest bare engine's", share, bound, at_least=True)
        elif triton:
            yield goal(f"{name}: rate over Triton's", ours.per_second / triton.per_second, 5, at_least=True)
            yield goal(
                f"{name}: 99th percentile over Triton's", ours.p99_ms / triton.p99_ms, 0.25, at_least=False
            )
        if name == "mlp" and triton:
            for what, by, bound in [
                ("memory", result.resident_mib, 0.45),
                ("start", result.start_seconds, 0.1),
            ]:
                yield goal(f"mlp: {what} over Triton's", by["modelet"] / by["Triton"], bound, at_least=False)
    for name, held in figures.avx2.items():
        if held:
            share = held.speed["modelet"].per_second / max(held.bare.values())
            yield goal(f"{name} with only AVX2: rate over the fastest bare engine's", share, 1, at_least=True)
    for name, rate in figures.overheads.items():
        yield goal(
            f"{name}: rate over that with no replay", rate["modelet"] / rate["no replay"], 0.97, at_least=True
        )
        if "baseline" in rate:
            yield goal(
                f"{name}: rate over the baseline's", rate["modelet"] / rate["baseline"], 0.95, at_least=True
            )
    for name, tail in figures.tails.items():
        if tail:
            share = tail.p99_ms["modelet"] / tail.p99_ms["Triton"]
            yield goal(f"{name}: 99th percentile over Triton's, at one rate", share, 1, at_least=False)
    for name, times in figures.after_swaps.items():
        share = times.first_ms / times.median_ms
        yield goal(f"{name}: first request after a swap over the median", share, 2, at_least=False)
    for name, levels in figures.swaps.items():
        yield goal(
            f"{name}: memory after swap {SWAPS} over swap 2", levels[-1] / levels[1], 1.1, at_least=False
        )
    for name, seconds in figures.conversions.items():
        yield goal(f"{name}: seconds to convert", seconds, 1, at_least=False)
    for name, rate in figures.pictures.items():
        yield goal(
            f"{name} on a JPEG: rate over the Python loop's", rate["modelet"] / rate[LOOP], 1.3, at_least=True
        )
    for raced in figures.text.values():
        yield from text_goals(raced)
    for name, outcomes in figures.quantizers.items():
        yield from quantizer_goals(name, outcomes)


def quantizer_goals(name: str, by: dict[str, Outcome]) -> Iterator[list[Cell]]:
    error = by[OURS].error / min(by[who].error for who in RIVALS)
    share = by[OURS].per_second / max(by[who].per_second for who in RIVALS)
    yield goal(f"{name} in int8: error over that of ONNX Runtime's quantizer", error, 1, at_least=False)
    yield goal(f"{name} in int8: rate over that of ONNX Runtime's quantizer", share, 0.9, at_least=True)


def text_goals(result: TextResult) -> Iterator[list[Cell]]:
    for name, over_infinity in {"queries": 3, "documents": 2}.items():
        rate = result.rates[name]
        for who, bound in {"Infinity": over_infinity, BARE: 1}.items():
            if who in rate:
                yield goal(f"{name}: rate over {who}'s", rate["modelet"] / rate[who], bound, at_least=True)
    if "Infinity" in result.peak_mib:
        share = result.peak_mib["modelet"] / result.peak_mib["Infinity"]
        yield goal("text: peak memory over Infinity's", share, 0.2, at_least=False)


def texts(figures: Figures) -> Iterator[list[Cell]]:
    for result in figures.text.values():
        queries, documents = result.rates["queries"], result.rates["documents"]
        for who in sorted(queries, key=lambda who: who == BARE):
            yield [who, queries[who], documents[who], result.peak_mib.get(who), result.start_seconds.get(who)]


def pictures(figures: Figures) -> Iterator[list[Cell]]:
    for name, rate in figures.pictures.items():
        yield [name, rate["modelet"], rate[LOOP]]


def quantizers(figures: Figures) -> Iterator[list[Cell]]:
    for name, by in figures.quantizers.items():
        for who, outcome in by.items():
            gain = outcome.per_second / by[FLOAT].per_second
            yield [name, who, outcome.error * 100, outcome.per_second, gain, outcome.megabytes]


def rates(figures: Figures) -> Iterator[list[Cell]]:
    for name, result in figures.races.items():
        served = [result.speed[who].per_second if who in result.speed else None for who in SERVERS]
        yield [name, *served, *map(result.bare.get, BARE_ENGINES)]


def avx2_rates(figures: Figures) -> Iterator[list[Cell]]:
    for name, result in figures.avx2.items():
        if result:
            yield [name, result.speed["modelet"].per_second, *map(result.bare.get, BARE_ENGINES)]


def costs(figures: Figures) -> Iterator[list[Cell]]:
    for name, result in figures.races.items():
        for who, speed in result.speed.items():
            yield [name, who, speed.p99_ms, result.resident_mib[who], result.start_seconds[who]]


def variations(figures: Figures) -> Iterator[list[Cell]]:
    for name, result in figures.races.items():
        for title, speeds in result.variations.items():
            ours, triton = speeds["modelet"], speeds.get("Triton")
            yield [
                name,
                title,
                ours.per_second,
                triton.per_second if triton else None,
                ours.p99_ms,
                triton.p99_ms if triton else None,
            ]


def tails(figures: Figures) -> Iterator[list[Cell]]:
    for name, tail in figures.tails.items():
        if tail:
            yield [name, tail.offered_per_second, tail.p99_ms["modelet"], tail.p99_ms["Triton"]]


def after_swaps(figures: Figures) -> Iterator[list[Cell]]:
    for name, times in figures.after_swaps.items():
        yield [name, times.first_ms, times.median_ms]


def engines(figures: Figures) -> Iterator[list[Cell]]:
    for name, by_engine in figures.engines.items():
        tract, other = (by_engine.get(engine, ("left out", "")) for engine in ["tract", "onnxruntime"])
        yield [name, tract[0], other[0], tract[1], other[1]]


def overloads(figures: Figures) -> Iterator[list[Cell]]:
    for name, overload in figures.overloads.items():
        for number, period in enumerate(overload.periods, start=1):
            yield [name, overload.capacity_per_second, number, *vars(period).values()]


def swaps(figures: Figures) -> Iterator[list[Cell]]:
    for name, levels in figures.swaps.items():
        yield [name, levels[1], levels[-1]]


def markdown(figures: Figures) -> str:
    bare = [f"bare {engine}" for engine in BARE_ENGINES]
    versus = ["modelet, a second", "Triton, a second", "modelet, p99 ms", "Triton, p99 ms"]
    by_engine = ["tract, a second", "ONNX Runtime, a second", "tract, MiB", "ONNX Runtime, MiB"]
    flooded = [
        "Period",
        "Offered a second",
        "Answered a second",
        "Answers, p99 ms",
        "Refusals, p99 ms",
        "MiB",
    ]
    tables = [
        table("Goals", ["Figure", "Measured", "Goal", "Met"], goals(figures)),
        table("Requests a second", ["Workload", *SERVERS, *bare], rates(figures)),
        table("With only AVX2", ["Workload", "modelet", *bare], avx2_rates(figures)),
        table(
            "Latency, memory and start", ["Workload", "Server", "p99 ms", "MiB", "Start, s"], costs(figures)
        ),
        table(
            "Text",
            ["Contender", "Queries a second", "Documents a second", "Peak MiB", "Start, s"],
            texts(figures),
        ),
        table("Full HD JPEGs a second", ["Workload", "modelet", LOOP], pictures(figures)),
        table(
            "Quantizers",
            ["Workload", "Quantizer", "Error, %", "A second", "Over float", "MB"],
            quantizers(figures),
        ),
        table("gRPC, one connection and two cores", ["Workload", "Variation", *versus], variations(figures)),
        table("Two cores at one rate", ["Workload", "Offered a second", *versus[2:]], tails(figures)),
        table("After a swap", ["Workload", "First request, ms", "Median, ms"], after_swaps(figures)),
        table("modelet's two engines", ["Workload", *by_engine], engines(figures)),
        table("Overload", ["Workload", "Capacity a second", *flooded], overloads(figures)),
        table("Swaps", ["Workload", "MiB after swap 2", f"MiB after swap {SWAPS}"], swaps(figures)),
    ]
    return f"{figures.setting}\n\n{''.join(tables)}".rstrip() + "\n"
