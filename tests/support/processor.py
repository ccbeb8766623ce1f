"""The instruction sets of the processor that runs modelet."""

import os
import platform
from pathlib import Path

import pytest

CPUINFO = Path("/proc/cpuinfo")
# `tools/arm64 emulate` sets this.
IS_EMULATED = "MODELET_EMULATED" in os.environ
IS_X86 = platform.machine() == "x86_64" and not IS_EMULATED
FLAGS = set(CPUINFO.read_text().split()) if IS_X86 and CPUINFO.exists() else set()
HAS_AVX512_VNNI = "avx512_vnni" in FLAGS
HAS_VNNI = HAS_AVX512_VNNI or "avx_vnni" in FLAGS

# The one reason for a skip that CI accepts.
LACKS = "NOT TESTED: this processor lacks"


def needs(is_present: bool, instruction_set: str):
    """Ends a test as skipped, if the code that it is about cannot run here."""
    __tracebackhide__ = True
    if not is_present:
        pytest.skip(f"{LACKS} {instruction_set}")
