"""The phases of a replica as a Mermaid diagram, drawn from the table that the code follows."""

from anabranch.protocol.membership import TRANSITIONS, Phase


def phase_diagram() -> str:
    arrows = [f"{old.name} --> {new.name}: {event}" for (old, event), new in TRANSITIONS.items()]
    lines = [f"[*] --> {Phase.WAITING.name}", *arrows]
    return "stateDiagram-v2\n" + "".join(f"    {line}\n" for line in lines)
