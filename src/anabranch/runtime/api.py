"""`run`: from a flow to its running processes."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence

from anabranch.flow.builder import Flow
from anabranch.flow.figures import pipeline_of
from anabranch.flow.loading import is_loading, load_flow
from anabranch.flow.stages import stages_of
from anabranch.formats.arguments import argument, seconds_of
from anabranch.formats.text import PathLike
from anabranch.model.errors import InputError, expect_loaded
from anabranch.model.network import Network
from anabranch.model.pipeline import MAX_REPLICAS, Pipeline
from anabranch.runtime import deployment as deployments
from anabranch.runtime.progress import RunStatus
from anabranch.runtime.supervisor import Supervisor
from anabranch.scaling.policy import Scaling


def run(
    flow: Flow | PathLike,
    *,
    network: Network | None = None,
    pipeline: Pipeline | None = None,
    slots: int | None = None,
    args: Sequence[str] = (),
    policy: str = Scaling.policy,
    period: float | str = Scaling.period_seconds,
    target_load: float = Scaling.target_load,
    grow_at: float = Scaling.grow_at,
    shrink_at: float = Scaling.shrink_at,
    on_status: Callable[[RunStatus], None] | None = None,
) -> RunStatus:
    """Run a `Flow`, or the one in a Python file, until its input ends.

    With a `network` it is planned first and each node gets a local host; `pipeline` then supplies
    measured figures by step name. Without one, a single host of `slots` slots holds everything.
    A file sees `args` in `sys.argv`. Replicas decide every `period` seconds. `on_status` is called
    several times a second. In the main thread, a first Ctrl-C drains the flow and a second aborts.

    Raises `InputError`, `NoPlacementError`, or `RunError` if the run fails.
    """
    if is_loading():
        raise InputError(
            "the flow's file calls run() while it is being loaded. Put that call under "
            "'if __name__ == \"__main__\":'."
        )
    if not isinstance(flow, Flow | str | os.PathLike) or isinstance(args, str):
        raise InputError("run takes a Flow or the path of its file, and args as a list.")
    if slots is not None:
        slots = argument("slots", slots).whole(1, MAX_REPLICAS)
    scaling = Scaling(policy, seconds_of("period", period), target_load, grow_at, shrink_at)
    if network is not None and slots is not None:
        raise InputError("the network gives each node's slots, so 'slots' cannot go with it.")
    for given, kind in ((network, Network), (pipeline, Pipeline)):
        if given is not None:
            expect_loaded(given, kind)
    built = flow if isinstance(flow, Flow) else _load(flow, args)
    stages = stages_of(built)
    model = pipeline_of(built.name, stages, pipeline)
    plan = None
    if network is None:
        deployment = deployments.on_one_host(stages, model, slots, scaling)
    else:
        from anabranch.planning import api as planning

        plan = planning.plan(deployments.with_starting_sizes(model, network), network)
        deployment = deployments.from_plan(stages, model, plan, scaling)
    shipped = _pickled(flow) if isinstance(flow, Flow) else os.fspath(flow)
    return Supervisor(stages, deployment, plan, on_status).run(shipped, args)


def _load(path: PathLike, args: Sequence[str]) -> Flow:
    """The workers run the file again, and must start from the same folder."""
    argv = sys.argv
    try:
        with contextlib.chdir(os.curdir):
            return load_flow(path, args)
    finally:
        sys.argv = argv


def _pickled(flow: Flow) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(flow))
    except Exception as error:
        raise InputError(
            f"the flow {flow.name!r} cannot be sent to its workers: {error}. Create such objects "
            "in a step's setup=, or put the flow in a file and pass its path."
        ) from None
