"""Size, place and run stream pipelines over slow, uneven edge networks.

Names are imported on first use, so a replica that needs only `Flow` never loads the planner.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "AnabranchError",
    "Conversion",
    "Explanation",
    "Flow",
    "InputError",
    "Measurement",
    "Network",
    "NoPlacementError",
    "Pipeline",
    "Plan",
    "RunError",
    "RunStatus",
    "Simulation",
    "Stream",
    "Window",
    "check",
    "collect",
    "compare",
    "connectors",
    "convert",
    "explain",
    "export",
    "load_network",
    "load_pipeline",
    "plan",
    "probe",
    "profile",
    "run",
    "simulate",
    "testbed",
    "to_html",
]

_HOMES = {
    "flow.builder": ("Flow", "Stream"),
    "flow.in_process": ("collect",),
    "flow.state.keyed": ("Window",),
    "formats.exporters.api": ("export",),
    "formats.importers.api": ("Conversion", "convert"),
    "formats.network_file": ("load_network",),
    "formats.pipeline_file": ("load_pipeline",),
    "model.errors": ("AnabranchError", "InputError", "NoPlacementError", "RunError"),
    "model.placement.explanation": ("Explanation",),
    "model.network": ("Network",),
    "model.pipeline": ("Pipeline",),
    "model.placement.plan": ("Plan",),
    "planning.api": ("check", "compare", "explain", "plan"),
    "report.page.api": ("to_html",),
    "runtime.api": ("profile", "run"),
    "runtime.clusters.ray.probe": ("probe",),
    "runtime.supervisor.status": ("RunStatus",),
    "emulation.api": ("Measurement", "testbed"),
    "simulation.api": ("simulate",),
    "simulation.result": ("Simulation",),
}

if TYPE_CHECKING:
    from anabranch import connectors
    from anabranch.emulation.api import Measurement, testbed
    from anabranch.flow.builder import Flow, Stream
    from anabranch.flow.in_process import collect
    from anabranch.flow.state.keyed import Window
    from anabranch.formats.exporters.api import export
    from anabranch.formats.importers.api import Conversion, convert
    from anabranch.formats.network_file import load_network
    from anabranch.formats.pipeline_file import load_pipeline
    from anabranch.model.errors import AnabranchError, InputError, NoPlacementError, RunError
    from anabranch.model.network import Network
    from anabranch.model.pipeline import Pipeline
    from anabranch.model.placement.explanation import Explanation
    from anabranch.model.placement.plan import Plan
    from anabranch.planning.api import check, compare, explain, plan
    from anabranch.report.page.api import to_html
    from anabranch.runtime.api import profile, run
    from anabranch.runtime.clusters.ray.probe import probe
    from anabranch.runtime.supervisor.status import RunStatus
    from anabranch.simulation.api import simulate
    from anabranch.simulation.result import Simulation
else:

    def __getattr__(name: str) -> object:
        if name == "connectors":
            return import_module("anabranch.connectors")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"anabranch.{home}"), name)
        raise AttributeError(f"module 'anabranch' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
