"""The user's Python files, which Ray takes to the other nodes."""

import hashlib
import importlib.util
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from anabranch.model.errors import InputError

PACKAGE = "anabranch_shipped"
MOST_BYTES = 50 * 2**20


@dataclass(frozen=True)
class ShippedCode:
    folder: str
    """Where the code is on the driver's machine."""
    digests: dict[str, str]

    @classmethod
    def packed(cls, folder: Path, staging: Path, flow_file: str | None) -> "ShippedCode":
        """Copies the modules and packages in `folder` into a package under `staging`."""
        files = {*folder.glob("*.py"), *([folder / flow_file] if flow_file else [])}
        for marker in folder.glob("*/__init__.py"):
            files.update(marker.parent.rglob("*.py"))
        files = set(filter(Path.is_file, files))
        if sum(file.stat().st_size for file in files) > MOST_BYTES:
            raise InputError(
                f"{folder}: its Python files are over {MOST_BYTES >> 20} MiB, too much to send "
                "to each node. Put the flow in a folder of its own."
            )
        target = staging / PACKAGE / "code"
        target.mkdir(parents=True)
        (target.parent / "__init__.py").touch()
        names = [os.fspath(file.relative_to(folder)) for file in files]
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, target / name)
        return cls(os.fspath(folder), {name: _digest(target / name) for name in names})

    def local_folder(self) -> Path:
        """The code on this node. Identical files at the driver's path win, as data may be there."""
        original = Path(self.folder)
        if all(_digest(original / name) == digest for name, digest in self.digests.items()):
            return original
        # A program that called ray.init() itself ships its own code, into the working folder.
        spec = importlib.util.find_spec(PACKAGE)
        return Path(spec.origin).parent / "code" if spec and spec.origin else Path.cwd()


def _digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""
