"""Put what the modelet binary needs beside it. Runs in the `runtime` environment.

bundle.py library BINARY        link ONNX Runtime next to BINARY
bundle.py image BINARY FOLDER   write the image's two layers, FOLDER/libraries and FOLDER/program
bundle.py archive BINARY FOLDER write bin/, lib/ and share/ for a machine that has its own C library
bundle.py architecture BINARY   print amd64 or arm64

BINARY is for this machine, or is one that tools/arm64 built.
"""

import json
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).parent.parent
NOTICES = Path("share/doc/modelet")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=PROJECT).stdout


def packaged(package: str, pattern: str) -> Path:
    """The one file of an installed Python package that matches."""
    [file] = [file for file in distribution(package).files or [] if file.match(pattern)]
    return Path(file.locate())


def machine(binary: Path) -> str:
    """The processor that the binary is for, as `uname -m` names it."""
    with binary.open("rb") as file:
        header = file.read(20)
    if not header.startswith(b"\x7fELF"):
        return platform.machine()
    return ELF_MACHINES.get(int.from_bytes(header[18:], "little"), platform.machine())


def is_cross_compiled(binary: Path) -> bool:
    return machine(binary) != platform.machine()


@cache
def arm64_libraries() -> Path:
    return Path(output(PROJECT / "tools/arm64", "libraries").strip())


def onnx_runtime(binary: Path) -> Path:
    if is_cross_compiled(binary):
        [library] = arm64_libraries().glob("python/onnxruntime/capi/libonnxruntime.*")
        return library
    return packaged("onnxruntime", "capi/libonnxruntime.*")


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def linked_here(*programs: Path) -> set[Path]:
    # Arch Linux prints the loader as "/lib64/ld.so => /usr/lib64/ld.so (0x...)". The kernel opens the first.
    return {Path(path) for path in re.findall(r"\s(/\S+) (?==>|\(0x)", output("ldd", *programs))}


def linked_from(folder: Path, *programs: Path) -> set[Path]:
    """ldd cannot read programs for another processor, so this follows the names in their headers."""
    found: set[Path] = set()
    unread = set(programs)
    while unread:
        names = re.findall(r"\(NEEDED\).*\[(.+)\]", output("readelf", "--dynamic", *unread))
        unread = {folder / name for name in names} - found
        found |= unread
    return found


def system_libraries(binary: Path) -> dict[Path, Path]:
    """The C and C++ libraries' files, by their paths in the image."""
    if is_cross_compiled(binary):
        root = arm64_libraries()
        linked = linked_from(root / "lib", binary, onnx_runtime(binary))
    else:
        root = Path("/")
        linked = linked_here(binary, onnx_runtime(binary))
    # Before version 2.34, glibc loads its resolvers at run time.
    [libc] = [path for path in linked if path.name == "libc.so.6"]
    resolvers = [libc.with_name(f"lib{name}.so.2") for name in ("nss_dns", "nss_files", "resolv")]
    return {path.relative_to(root): path for path in linked | set(filter(Path.exists, resolvers))}


def crates(binary: Path) -> list[dict[str, Any]]:
    """What Cargo knows of each crate that the binary is built from, other than modelet's own."""
    target = f"{machine(binary)}-unknown-linux-gnu"
    tree = output(
        "cargo", "tree", "--locked", "--edges=normal", "--prefix=none", "--format={p}", "--target", target
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = output("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", target)
    packages = json.loads(metadata)["packages"]
    return [
        crate for crate in packages if crate["source"] and (crate["name"], f"v{crate['version']}") in linked
    ]


def crate_notices(binary: Path) -> str:
    """The licence of every crate, with each text given once."""
    crates_by_text: dict[str, list[str]] = {}
    for crate in crates(binary):
        files = sorted(Path(crate["manifest_path"]).parent.iterdir())
        texts = [f.read_text(errors="replace") for f in files if f.is_file() and LICENCE_FILE.match(f.name)]
        for text in texts or [f"The licence text is at {crate['repository']}\n"]:
            crates_by_text.setdefault(text, []).append(
                f"{crate['name']} {crate['version']} ({crate['license']})"
            )
    return "".join("\n".join(["=" * 80, *names, "", text]) for text, names in crates_by_text.items())


def write_onnx_runtime(prefix: Path, notices: Path, binary: Path) -> None:
    copy(onnx_runtime(binary), prefix / "lib/libonnxruntime.so")
    for name in ("LICENSE", "ThirdPartyNotices.txt"):
        copy(onnx_runtime(binary).parents[1] / name, notices / "onnxruntime" / name)


def write_program(prefix: Path, notices: Path, binary: Path) -> None:
    (prefix / "bin").mkdir(parents=True)
    strip = "strip"
    if is_cross_compiled(binary):
        strip = output(PROJECT / "tools/install", "aarch64-linux-gnu-strip").strip()
    output(strip, "-o", prefix / "bin/modelet", binary)
    for name in ("LICENSE", "NOTICE"):
        copy(PROJECT / name, notices / name)
    (notices / "crates.txt").write_text(crate_notices(binary))


def write_libraries(root: Path, binary: Path) -> None:
    notices = root / "usr" / NOTICES
    write_onnx_runtime(root / "usr/local", notices, binary)
    for path, library in system_libraries(binary).items():
        copy(library, root / path)
    # Not this machine's own bundle, which may hold private roots.
    copy(packaged("certifi", "cacert.pem"), root / "etc/ssl/certs/ca-certificates.crt")
    copy(packaged("certifi", "LICENSE"), notices / "ca-roots/LICENSE")
    for debian_file in (
        "doc/libc6/copyright",
        "doc/libstdc++6/copyright",
        "common-licenses/LGPL-2.1",
        "common-licenses/GPL-3",
    ):
        if (path := Path("/usr/share") / debian_file).exists():
            copy(path, root / path.relative_to("/"))


def main() -> None:
    match sys.argv[1:]:
        case ["library", binary]:
            link = Path(binary).with_name(
                "libonnxruntime" + (".dylib" if sys.platform == "darwin" else ".so")
            )
            link.unlink(missing_ok=True)
            link.symlink_to(onnx_runtime(Path(binary)))
        case ["image", binary, folder]:
            write_libraries(Path(folder, "libraries").resolve(), Path(binary).resolve())
            usr = Path(folder, "program/usr").resolve()
            write_program(usr / "local", usr / NOTICES, Path(binary).resolve())
        case ["archive", binary, folder]:
            prefix = Path(folder).resolve()
            write_program(prefix, prefix / NOTICES, Path(binary).resolve())
            write_onnx_runtime(prefix, prefix / NOTICES, Path(binary).resolve())
        case ["architecture", binary]:
            print(ARCHITECTURES[machine(Path(binary))])
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
