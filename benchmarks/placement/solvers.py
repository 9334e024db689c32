"""One case on one solver, on one core.

Our time is `solve_seconds`, which includes turning the loaded files into the search's arrays.
A peer's is only what its solver reports: building its model in Python and starting its process are
left out.
"""

import sysconfig
from dataclasses import dataclass
from itertools import pairwise, permutations
from pathlib import Path

from anabranch import plan
from anabranch.model.placement.loads import evaluate
from anabranch.model.placement.rates import rates_of
from anabranch.planning.baselines import cp
from anabranch.planning.encoding.encoder import PlacementLimits
from anabranch.planning.optimal import build_encoder


@dataclass(frozen=True)
class Result:
    seconds: float
    mst_bps: float
    proved: bool


def ours(case, time_limit):
    found = plan(case.pipeline, case.network, time_limit=time_limit)
    return Result(found.solve_seconds, found.mst_bps, found.optimal)


def cp_sat(case, time_limit):
    """The product's own `cp` strategy."""
    encoder = build_encoder(case.pipeline, case.network)
    program = cp.CpProgram(encoder.problem(encoder.ranges, PlacementLimits()))
    outcome = program.solve(time_limit)
    placement = None if outcome.units is None else encoder.placement(encoder.ranges, outcome.units)
    return Result(outcome.solver_seconds, _mst(case, placement), outcome.is_proved)


def cp_optimizer(case, time_limit):
    """The paper's equations 1 to 4, for a chain on a full mesh, with D isolated on one side."""
    from docplex.cp.model import CpoModel

    model, nodes = CpoModel(), case.network.nodes
    replicas = {name: (op.replicas or (1, 1))[0] for name, op in case.pipeline.operators.items()}
    counts = {
        name: [model.integer_var(0, min(count, node.slots)) for node in nodes]
        for name, count in replicas.items()
    }
    for name, count in replicas.items():
        model.add(model.sum(counts[name]) == count)
    for index, node in enumerate(nodes):
        model.add(model.sum(row[index] for row in counts.values()) <= node.slots)
    streams = zip(pairwise(replicas), rates_of(case.pipeline, replicas).streams, strict=True)
    betas = {(a, b): stream.bits / (replicas[a] * replicas[b]) for (a, b), stream in streams}
    # Each link's fullness for an input of 1 Gbit/s.
    fullness = [
        model.sum(
            beta * 1e9 / case.network.bandwidth(u, v) * counts[a][u] * counts[b][v]
            for (a, b), beta in betas.items()
        )
        for u, v in permutations(range(len(nodes)), 2)
    ]
    model.minimize(model.max(fullness))
    solution = model.solve(
        execfile=str(Path(sysconfig.get_path("scripts"), "cpoptimizer")),
        Workers=1,
        TimeLimit=time_limit,
        LogVerbosity="Quiet",
    )
    placement = solution and {
        name: {node.name: solution[x] for node, x in zip(nodes, row, strict=True) if solution[x]}
        for name, row in counts.items()
    }
    seconds = solution.get_solver_infos()["TotalTime"]
    return Result(seconds, _mst(case, placement), solution.get_solve_status() == "Optimal")


def _mst(case, placement):
    return evaluate(case.pipeline, case.network, placement).mst_bps if placement else 0.0
