"""Writes the starter project for `anabranch init`."""

from importlib.resources import files
from pathlib import Path

from anabranch.model.errors import InputError, listing

_READINGS = 2_000


def write_starter(folder: Path) -> list[str]:
    package = files("anabranch")
    contents = {
        one.name.removesuffix(".in"): one.read_text(encoding="utf-8")
        for one in sorted((package / "templates").iterdir(), key=str)
    }
    contents["readings.csv"] = "device,second,celsius\n" + "".join(
        f"sensor-{n % 5},{n // 5},{18 + n * 7 % 23 / 2}\n" for n in range(_READINGS)
    )
    contents["network.schema.json"] = (package / "schemas/network.json").read_text(encoding="utf-8")
    if taken := [
        name for name in contents if (folder / name).exists() or (folder / name).is_symlink()
    ]:
        raise InputError(f"{folder}: it has {listing(taken)} already. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in contents.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {error.strerror}.") from None
    return list(contents)
