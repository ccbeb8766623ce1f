"""Put what the modelet binary needs beside it. Runs in the `runtime` environment.

bundle.py library BINARY        link ONNX Runtime next to BINARY
bundle.py image BINARY FOLDER   write the image's two layers, FOLDER/libraries and FOLDER/program
"""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

PROJECT = Path(__file__).parent.parent
NOTICES = Path("usr/share/doc/modelet")
LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=PROJECT).stdout


def packaged(package: str, pattern: str) -> Path:
    """The one file of an installed Python package that matches."""
    [file] = [file for file in distribution(package).files or [] if file.match(pattern)]
    return Path(file.locate())


def onnx_runtime() -> Path:
    return packaged("onnxruntime", "capi/libonnxruntime.*")


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def system_libraries(*programs: Path) -> set[Path]:
    linked = {Path(path) for path in re.findall(r"(/\S+) \(0x", output("ldd", *programs))}
    # Before version 2.34, glibc loads its resolvers at run time.
    [libc] = [path for path in linked if path.name == "libc.so.6"]
    resolvers = [libc.with_name(f"lib{name}.so.2") for name in ("nss_dns", "nss_files", "resolv")]
    return linked | {path for path in resolvers if path.exists()}


def crate_notices() -> str:
    """The licence of every crate that the binary is built from, with each text given once."""
    tree = output("cargo", "tree", "--locked", "--edges=normal", "--prefix=none", "--format={p}")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc", "--print=host-tuple").strip()
    metadata = json.loads(
        output("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", host)
    )
    crates_by_text: dict[str, list[str]] = {}
    for crate in metadata["packages"]:
        if not crate["source"] or (crate["name"], f"v{crate['version']}") not in linked:
            continue
        files = sorted(Path(crate["manifest_path"]).parent.iterdir())
        texts = [f.read_text(errors="replace") for f in files if f.is_file() and LICENCE_FILE.match(f.name)]
        for text in texts or [f"The licence text is at {crate['repository']}\n"]:
            crates_by_text.setdefault(text, []).append(
                f"{crate['name']} {crate['version']} ({crate['license']})"
            )
    return "".join("\n".join(["=" * 80, *crates, "", text]) for text, crates in crates_by_text.items())


def write_libraries(root: Path, binary: Path) -> None:
    copy(onnx_runtime(), root / "usr/local/lib/libonnxruntime.so")
    for library in system_libraries(binary, onnx_runtime()):
        copy(library, root / library.relative_to("/"))
    # Not this machine's own bundle, which may hold private roots.
    copy(packaged("certifi", "cacert.pem"), root / "etc/ssl/certs/ca-certificates.crt")
    copy(packaged("certifi", "LICENSE"), root / NOTICES / "ca-roots/LICENSE")
    for name in ("LICENSE", "ThirdPartyNotices.txt"):
        copy(packaged("onnxruntime", f"onnxruntime/{name}"), root / NOTICES / "onnxruntime" / name)
    for debian_file in (
        "doc/libc6/copyright",
        "doc/libstdc++6/copyright",
        "common-licenses/LGPL-2.1",
        "common-licenses/GPL-3",
    ):
        if (path := Path("/usr/share") / debian_file).exists():
            copy(path, root / path.relative_to("/"))


def write_program(root: Path, binary: Path) -> None:
    (root / "usr/local/bin").mkdir(parents=True)
    output("strip", "-o", root / "usr/local/bin/modelet", binary)
    for name in ("LICENSE", "NOTICE"):
        copy(PROJECT / name, root / NOTICES / name)
    (root / NOTICES / "crates.txt").write_text(crate_notices())


def main() -> None:
    match sys.argv[1:]:
        case ["library", binary]:
            link = Path(binary).with_name(
                "libonnxruntime" + (".dylib" if sys.platform == "darwin" else ".so")
            )
            link.unlink(missing_ok=True)
            link.symlink_to(onnx_runtime())
        case ["image", binary, folder]:
            write_libraries(Path(folder, "libraries").resolve(), Path(binary).resolve())
            write_program(Path(folder, "program").resolve(), Path(binary).resolve())
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
