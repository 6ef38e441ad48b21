"""What a site needs to install systemone: wheels, the script that installs them, and the manual."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import parse_wheel_filename

from systemone.config.atomic import write_file
from systemone.engines.checkpoint import sha256_of
from systemone.protocol.errors import SetupError
from systemone.service.bundles.manifest import ALLOWED_PATH, INSTALL, MANUAL, WHEELS

log = logging.getLogger(__name__)

# The oldest glibc 2.x that every locked package has a wheel for.
GLIBC_MINOR = {"x86_64": 31, "aarch64": 34}
MANUAL_FILES = ["README.md", "CHANGELOG.md", "docs/**/*", "deploy/*"]
# The environment is always a new one: pip would keep a package that has the same version.
INSTALL_SCRIPT = """\
# For {platform}, with glibc 2.{glibc} or later. Stop the server, and run: sh INSTALL.txt [FOLDER]
set -eu
prefix=$(realpath --canonicalize-missing --no-symlinks "${{1:-/opt/systemone}}")
cd "$(dirname "$0")"
if [ -e "$prefix" ]; then
  version=$("$prefix/bin/systemone" --version 2>/dev/null) || version=earlier
  earlier="$prefix-${{version##* }}"
  mv --no-target-directory --backup=numbered "$prefix" "$earlier"
  trap 'rm -rf "$prefix"; mv "$earlier" "$prefix"; echo "$prefix is as it was." >&2' EXIT
  trap 'exit 1' HUP INT TERM
fi
python{python} -m venv "$prefix"
"$prefix/bin/pip" install --quiet --disable-pip-version-check --no-index --no-deps \\
  --find-links {wheels} --requirement {wheels}/requirements.txt
"$prefix/bin/pip" list --disable-pip-version-check | grep '^systemone '
trap - EXIT
echo "Installed in $prefix.${{earlier:+ The earlier installation is now $earlier.}}"
"""


def manual_files() -> dict[str, Path]:
    """By their paths in a bundle."""
    if (clone := _find_clone()) is None:
        log.warning("The bundle gets no manual or deployment files; make it in a clone for those")
        return {}
    found = (path for pattern in MANUAL_FILES for path in clone.glob(pattern))
    files = {f"{MANUAL}/{path.relative_to(clone).as_posix()}": path for path in found}
    return {name: path for name, path in files.items() if ALLOWED_PATH.fullmatch(name)}


class Wheels:
    def __init__(self, platform: str, python: str) -> None:
        """`platform` is as `linux-x86_64-cuda`. Fails here, before any copying, without a lock."""
        self._platform, self._python = platform, python
        self._machine = platform.split("-")[1]
        self._glibc = GLIBC_MINOR[self._machine]
        if (clone := _find_clone()) is None:
            raise SetupError(
                "--wheels needs systemone's source and uv.lock, which an installed package lacks; "
                "run this command inside a clone of systemone"
            )
        self._clone = clone
        uv = shutil.which("uv", path=self._clone / ".tools/uv/bin") or shutil.which("uv")
        if uv is None:
            raise SetupError("--wheels needs uv; run `scripts/install`, or `pip install uv`")
        self._uv = uv

    def write(self, bundle: Path) -> list[Path]:
        folder = bundle / WHEELS
        log.info("Building systemone's wheel")
        self._run("build", "--quiet", "--wheel", "--no-create-gitignore", "--out-dir", str(folder))
        self._download(self.locked(), folder)
        lines = []
        for wheel in sorted(folder.glob("*.whl")):
            name, version, *_ = parse_wheel_filename(wheel.name)
            lines.append(f"{name}=={version} --hash=sha256:{sha256_of(wheel)}\n")
        write_file(folder / "requirements.txt", "".join(lines).encode())
        script = INSTALL_SCRIPT.format(
            platform=self._platform, glibc=self._glibc, python=self._python, wheels=WHEELS
        )
        write_file(bundle / INSTALL, script.encode())
        return [*folder.iterdir(), bundle / INSTALL]

    def locked(self) -> list[str]:
        """The platform's requirements. pip would evaluate their markers for this machine."""
        extras = ["--extra", "postgres"]  # a site with no network could not add it later
        extras += ["--extra", "cuda"] if self._platform.endswith("-cuda") else []
        lock = self._run(
            *("export", "--frozen", "--no-default-groups", "--no-emit-project", *extras),
            *("--format", "pylock.toml"),
            capture=True,
        )
        environment = {
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self._machine,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "python_version": self._python,
            "python_full_version": f"{self._python}.0",
        }
        return [
            f"{package['name']}=={package['version']}"
            + "".join(f" --hash=sha256:{w['hashes']['sha256']}" for w in package.get("wheels", ()))
            for package in tomllib.loads(lock)["packages"]
            if "marker" not in package or Marker(package["marker"]).evaluate(environment)
        ]

    def _download(self, requirements: list[str], folder: Path) -> None:
        """Uses pip, which follows the user's own index, proxy and certificates."""
        log.info("Downloading %d wheels for %s", len(requirements), self._platform)
        libcs = [f"_2_{minor}" for minor in range(self._glibc, 4, -1)] + ["2014"]
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
            print(*requirements, sep="\n", file=file, flush=True)
            self._run(
                *("tool", "run", "pip", "download", "--no-deps", "--only-binary=:all:"),
                *("--require-hashes", "--requirement", file.name, "--dest", str(folder)),
                *("--implementation=cp", f"--python-version={self._python}"),
                *(f"--platform=manylinux{libc}_{self._machine}" for libc in libcs),
            )

    def _run(self, *arguments: str, capture: bool = False) -> str:
        done = subprocess.run(
            [self._uv, *arguments],
            cwd=self._clone,
            env={"UV_PYTHON": sys.executable, **os.environ},
            stdout=subprocess.PIPE if capture else 2,  # progress belongs on standard error
            text=True,
        )
        if done.returncode:
            raise SetupError(
                f"--wheels: `uv {' '.join(arguments[:4])}` failed, for the reason above; "
                "it needs the package index, and a wheel of every package for that platform"
            )
        return done.stdout


def _find_clone() -> Path | None:
    """The one that this code runs from, or else the one that the user is in."""
    for folder in (Path(__file__).parents[3], Path.cwd(), *Path.cwd().parents):
        if (folder / "uv.lock").is_file() and (folder / "systemone/version.py").is_file():
            return folder
    return None
