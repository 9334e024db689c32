"""The user's Python files, which travel to each node with the order to start its host."""

from dataclasses import dataclass
from pathlib import Path

from anabranch.model.errors import InputError

MOST_BYTES = 50 * 2**20


@dataclass(frozen=True)
class ShippedCode:
    """It does without Ray's `py_modules`, of which a job can have only one list: the user's."""

    folder: str
    """Where the code is on the driver's machine."""
    files: dict[str, bytes]

    @classmethod
    def packed(cls, folder: Path, flow_file: str | None) -> "ShippedCode":
        """Reads the modules and packages in `folder`."""
        files = {*folder.glob("*.py"), *([folder / flow_file] if flow_file else [])}
        for marker in folder.glob("*/__init__.py"):
            files.update(marker.parent.rglob("*.py"))
        files = set(filter(Path.is_file, files))
        if sum(file.stat().st_size for file in files) > MOST_BYTES:
            raise InputError(
                f"{folder}: its Python files are over {MOST_BYTES >> 20} MiB, too much to send "
                "to each node. Put the flow in a folder of its own."
            )
        return cls(str(folder), {str(one.relative_to(folder)): one.read_bytes() for one in files})

    def local_folder(self, spare: Path) -> Path:
        """The code on this node, which is written to `spare` unless it is here already.

        The driver's path and the job's `working_dir` come first, since data may be there too.
        """
        for folder in (Path(self.folder), Path.cwd()):
            if all(_read(folder / name) == content for name, content in self.files.items()):
                return folder
        for name, content in self.files.items():
            (spare / name).parent.mkdir(parents=True, exist_ok=True)
            (spare / name).write_bytes(content)
        return spare


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
