"""What the testbed measured, as text and as JSON."""

import sys
from dataclasses import asdict
from typing import Any

from anabranch.emulation.api import Measurement
from anabranch.emulation.run import Trial
from anabranch.formats.parsing.fields import FORMAT
from anabranch.formats.plan_file import plan_data
from anabranch.model.units import format_rate
from anabranch.report.console import open_console, say
from anabranch.report.plan_text import show_plan


def show_trial(trial: Trial) -> None:
    trend = "stays flat" if trial.flat else f"grows; {format_rate(trial.sustained_bps)} pass"
    say(open_console(sys.stderr), f"At {format_rate(trial.offered_bps)} the backlog {trend}.")


def measurement_headline(result: Measurement) -> str:
    measured, predicted = result.measured_mst_bps, result.predicted_mst_bps
    part = f"{measured / predicted:.0%} of the predicted {format_rate(predicted)}"
    return f"Measured: {format_rate(measured)}, {part}."


def show_measurement(result: Measurement) -> None:
    show_plan(console := open_console(), result.plan)
    say(console)
    say(console, measurement_headline(result), "bold")
    if result.scale != 1:
        say(console, f"The real links had {result.scale:.3g} times the file's bandwidths.")


def measurement_data(result: Measurement) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "predicted_mst_bps": result.predicted_mst_bps,
        "measured_mst_bps": result.measured_mst_bps,
        "scale": result.scale,
        "trials": [asdict(trial) | {"flat": trial.flat} for trial in result.trials],
        "plan": plan_data(result.plan),
    }
