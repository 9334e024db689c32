"""A Storm Flux definition as Flux assembles it: placeholders filled in, then includes merged."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import javaproperties

from anabranch.formats.importers.request import InputFile, Request
from anabranch.formats.parsing.document import parse_document
from anabranch.formats.parsing.fields import Field
from anabranch.formats.parsing.text import PathLike, read_text_or_bytes
from anabranch.model.errors import InputError, listing

Keys = dict[str, Field]

_PLACEHOLDER = re.compile(r"\$\{([^{}\n]+)\}")
# Private-use characters, which are plain text anywhere in YAML.
_MASKED = re.compile("\ue000([0-9a-f]+)\ue001")
_LIST_ITEM = re.compile(r"(.+)\[(\d{1,9})\]")
_TOP_KEYS = (
    *("name", "config", "includes", "components", "workerHooks"),
    *("spouts", "bolts", "streams", "topologySource"),
)
_COMPONENT_KEYS = (
    *("id", "className", "constructorArgs", "properties", "configMethods", "factory"),
    *("factoryArgs", "parallelism", "numTasks", "config"),
    *("onHeapMemoryLoad", "offHeapMemoryLoad", "cpuLoad"),
)


@dataclass
class FluxDefinition:
    name: Field | None = None
    config: Keys = field(default_factory=dict)
    spouts: dict[str, Keys] = field(default_factory=dict)
    bolts: dict[str, Keys] = field(default_factory=dict)
    streams: list[Field] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """For each include that could not be found, why and what to do."""


def read_definition(source: InputFile, request: Request) -> FluxDefinition:
    properties = _read_properties(request.properties) if request.properties else {}
    top = _open(source, properties, request)
    if "topologySource" in top:
        raise top["topologySource"].error(
            "Java code builds this topology, so the file holds no graph. Describe its spouts, "
            "bolts and streams in Flux, or write a pipeline file."
        )
    definition = FluxDefinition()
    _merge(definition, top, request, override=True)
    for entry in top["includes"].items() if "includes" in top else []:
        include = entry.record(("file", "resource", "override"), required=["file"])
        name = filled(include["file"]).name()
        in_jar = "resource" in include and filled(include["resource"]).boolean()
        path = _find(name, in_jar, Path(source.name).parent)
        if path is None:
            definition.absent.append(_why_absent(name, in_jar, Path(source.name).parent))
            continue
        if in_jar:
            request.warn(f"read {path} for the include {name}, which Flux takes from the jar.")
        included = _open(InputFile.read(path), properties, request)
        if "includes" in included:
            request.warn(f"{path}: its own includes are ignored, as Flux ignores them.")
        override = "override" in include and filled(include["override"]).boolean()
        _merge(definition, included, request, override)
    return definition


def filled(value: Field) -> Field:
    """Refuse an unfilled `${placeholder}`. Called only for values that the graph depends on."""
    if names := _PLACEHOLDER.findall(value.text()):
        raise value.error(_how_to_fill(names))
    return value


def stated_keys(mapping: Field, known: tuple[str, ...], request: Request) -> Keys:
    """Flux gains keys over time, so an unknown one is only reported."""
    keys = {key: value for key, value in mapping.entries().items() if value.value is not None}
    for key in sorted(keys.keys() - known):
        request.warn(str(keys[key].error("Flux has no such key, so it is ignored.")))
    return keys


def settings(keys: Keys) -> Keys:
    entries = keys["config"].entries() if "config" in keys else {}
    return {key: value for key, value in entries.items() if value.value is not None}


def _open(source: InputFile, properties: dict[str, str], request: Request) -> Keys:
    text = _PLACEHOLDER.sub(lambda found: _value(found, properties, request.env), source.text)
    # The braces of a placeholder that stays open are not valid YAML inside `[...]` or `{...}`.
    masked = _PLACEHOLDER.sub(lambda found: f"\ue000{found[0].encode().hex()}\ue001", text)
    try:
        document = parse_document(masked, source.name, on_repeat=request.warn)
    except InputError:
        document = _parse_unmasked(text, source, request)
    return stated_keys(replace(document, value=_unmasked(document.value)), _TOP_KEYS, request)


def _unmasked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unmasked(key): _unmasked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unmasked(item) for item in value]
    if isinstance(value, str):
        return _MASKED.sub(lambda found: bytes.fromhex(found[1]).decode(), value)
    return value


def _parse_unmasked(text: str, source: InputFile, request: Request) -> Field:
    """Parse the text as it was written, so that an error quotes the user's own line."""
    try:
        return parse_document(text, source.name, on_repeat=request.warn)
    except InputError as error:
        if names := _PLACEHOLDER.findall(re.sub(r"(?m)^[ \t]*#.*", "", text)):
            raise InputError(f"{error} It may only lack values: {_how_to_fill(names)}") from None
        raise


def _value(placeholder: re.Match[str], properties: dict[str, str], env: bool) -> str:
    name = placeholder[1]
    if env and name.startswith("ENV-"):
        return os.environ.get(name.removeprefix("ENV-"), placeholder[0])
    if (item := _LIST_ITEM.fullmatch(name)) and item[1] in properties:
        items = properties[item[1]].strip()[1:-1].split(",")
        if int(item[2]) < len(items):
            return items[int(item[2])].strip().strip("\"'")
    return properties.get(name, placeholder[0])


def _how_to_fill(names: list[str]) -> str:
    fixes = {
        "set it and add --env" if name.startswith("ENV-") else "define it in --properties FILE"
        for name in names
    }
    shown = listing(dict.fromkeys(f"${{{name}}}" for name in names))
    return f"nothing fills {shown}; {', or '.join(sorted(fixes))}."


def _read_properties(path: PathLike) -> dict[str, str]:
    content = read_text_or_bytes(path)
    try:
        return javaproperties.loads(content)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Write a backslash as two.") from None


def _find(name: str, in_jar: bool, folder: Path) -> Path | None:
    if in_jar:  # In a source tree, the jar's root is the folder named `resources`.
        roots = [
            folder,
            *(above for above in folder.resolve().parents if above.name == "resources"),
        ]
        places = [root / name.lstrip("/") for root in roots]
    else:
        places = [Path(name), folder / name]
    return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113


def _why_absent(name: str, in_jar: bool, folder: Path) -> str:
    if in_jar:
        return (
            f"the include {name} is inside the topology's jar. To have it read, extract it: "
            f"unzip TOPOLOGY.jar {name.lstrip('/')} -d {folder}"
        )
    return f"the include {name} is neither in the working folder nor beside the Flux file."


def _merge(definition: FluxDefinition, top: Keys, request: Request, override: bool) -> None:
    def merged(old: dict[str, Keys], kind: str) -> dict[str, Keys]:
        new = _components(top[kind].items() if kind in top else [], request)
        return old | {name: keys for name, keys in new.items() if override or name not in old}

    if "name" in top and (override or definition.name is None):
        definition.name = top["name"]
    config = settings(top)
    definition.config = definition.config | config if override else config | definition.config
    definition.spouts = merged(definition.spouts, "spouts")
    definition.bolts = merged(definition.bolts, "bolts")
    definition.streams += top["streams"].items() if "streams" in top else []


def _components(entries: list[Field], request: Request) -> dict[str, Keys]:
    components = {}
    for entry in entries:
        keys = stated_keys(entry, _COMPONENT_KEYS, request)
        if "id" not in keys:
            raise entry.error("it has no 'id'. Add one.")
        name = filled(keys["id"]).name()
        if name in components:
            request.warn(str(keys["id"].error(f"{name!r} is defined twice. The last one counts.")))
        components[name] = keys
    return components
