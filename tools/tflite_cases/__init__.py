"""Small TFLite models that try each operator across its options. record_tflite.py runs them in LiteRT."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

FAMILIES = [
    "arithmetic",
    "arrays",
    "windows",
    "recurrent",
    "control",
    "custom",
    "weights",
    "stablehlo",
    "exported",
    "lists",
]


@dataclass
class Case:
    family: str
    name: str
    build: Callable[..., Any]
    numbers: str


CASES: list[Case] = []


def case(numbers: str = "float32") -> Callable[[Callable[..., Any]], None]:
    """Makes one model of the function for each word of `numbers`, which its Graph then defaults to."""

    def register(build: Callable[..., Any]) -> None:
        family = build.__module__.rpartition(".")[2]
        CASES.extend(Case(family, f"{build.__name__}.{each}", build, each) for each in numbers.split())

    return register
