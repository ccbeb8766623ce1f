"""Print a CycloneDX list of what the image holds. Runs in the `runtime` environment, on Debian or Ubuntu.

sbom.py BINARY VERSION

Scanners cannot make this list from the image, which has no package database.
"""

import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

import bundle

Component = dict[str, object]


def component(kind: str, name: str, release: str, licence: str | None = None, query: str = "") -> Component:
    address = f"pkg:{kind}/{quote(name)}@{quote(release)}{query}"
    # Cargo still allows a slash for OR.
    licences = {"licenses": [{"expression": licence.replace("/", " OR ")}]} if licence else {}
    return {"type": "library", "name": name, "version": release, "purl": address, **licences}


def system_packages(binary: Path) -> list[Component]:
    architecture = bundle.ARCHITECTURES[bundle.machine(binary)]
    if bundle.is_cross_compiled(binary):
        listed = (bundle.arm64_libraries() / "packages").read_text()
    else:
        names = [f"{name}:{architecture}" for name in ("libc6", "libgcc-s1", "libstdc++6")]
        listed = bundle.output("dpkg-query", "--show", *names)
    system = platform.freedesktop_os_release()
    query = f"?arch={architecture}&distro={system['ID']}-{system.get('VERSION_ID', 'unstable')}"
    return [
        component(f"deb/{system['ID']}", name.partition(":")[0], release, query=query)
        for name, release in map(str.split, listed.splitlines())
    ]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    binary, release = Path(sys.argv[1]), sys.argv[2]
    components = [
        *(component("cargo", c["name"], c["version"], c["license"]) for c in bundle.crates(binary)),
        component("pypi", "onnxruntime", version("onnxruntime"), "MIT"),
        component("pypi", "certifi", version("certifi"), "MPL-2.0"),
        *system_packages(binary),
    ]
    itself = component("cargo", "modelet", release, "Apache-2.0") | {"type": "application"}
    head = {"bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1}
    print(json.dumps(head | {"metadata": {"component": itself}, "components": components}, indent=2))


if __name__ == "__main__":
    main()
