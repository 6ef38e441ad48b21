"""Our wheel and the locked dependencies for one platform, with the command that installs them."""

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
from systemone.service.bundles.manifest import INSTALL, WHEELS

log = logging.getLogger(__name__)

# The oldest glibc 2.x that every locked package has a wheel for.
GLIBC_MINOR = {"x86_64": 31, "aarch64": 34}


class Wheels:
    def __init__(self, platform: str, python: str) -> None:
        """`platform` is as `linux-x86_64-cuda`. Fails here, before any copying, without a lock."""
        self._platform, self._python = platform, python
        self._machine = platform.split("-")[1]
        self._glibc = GLIBC_MINOR[self._machine]
        self._clone = _find_clone()
        uv = shutil.which("uv", path=self._clone / ".tools/uv/bin") or shutil.which("uv")
        if uv is None:
            raise SetupError("--wheels needs uv; run `scripts/install`, or `pip install uv`")
        self._uv = uv

    @property
    def install_command(self) -> str:
        """To run in the bundle's folder."""
        return (
            f"python{self._python} -m venv /opt/systemone && /opt/systemone/bin/pip install "
            f"--no-index --no-deps --find-links {WHEELS} -r {WHEELS}/requirements.txt"
        )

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
        instructions = (
            f"# For {self._platform}, with glibc 2.{self._glibc} or later. Run it in this folder.\n"
            f"{self.install_command}\n"
        )
        write_file(bundle / INSTALL, instructions.encode())
        return [*folder.iterdir(), bundle / INSTALL]

    def locked(self) -> list[str]:
        """The platform's requirements. pip would evaluate their markers for this machine."""
        extras = ["--extra", "cuda"] if self._platform.endswith("-cuda") else []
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


def _find_clone() -> Path:
    """The one that this code runs from, or else the one that the user is in."""
    for folder in (Path(__file__).parents[3], Path.cwd(), *Path.cwd().parents):
        if (folder / "uv.lock").is_file() and (folder / "systemone/version.py").is_file():
            return folder
    raise SetupError(
        "--wheels needs systemone's source and uv.lock, which an installed package lacks; "
        "run this command inside a clone of systemone"
    )
