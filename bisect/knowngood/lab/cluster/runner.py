"""Run trials on a cluster. A lost node means another try, and never a verdict."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from knowngood.host import process
from knowngood.index.threads import each
from knowngood.lab.cluster.nodes import Lost, Node, Nodes
from knowngood.lab.cluster.uploads import Shipment, is_local
from knowngood.lab.runner import TrialSpec, devices_for, host_of
from knowngood.lab.runs import Run
from knowngood.model.errors import BadInput, ToolError
from knowngood.model.pins import File
from knowngood.model.progress import Progress
from knowngood.model.stack import Probe
from knowngood.model.target import Device
from knowngood.model.wording import spell_size

_TRIES = 4
_PATIENCE_SECONDS = 180
"""With no node left, how long we wait for one to join."""
_AFTERMATH_SECONDS = 0.3
_LARGE = 100 << 20


class ClusterRunner:
    """Safe to share between threads."""

    def __init__(self, nodes: Nodes, devices: Sequence[Device], progress: Progress) -> None:
        """`devices` are one node's GPUs, if they are like the target's."""
        self._nodes, self._devices, self._progress = nodes, devices, progress
        self._built: dict[Node, int] = {}
        self._busy: Counter[Node] = Counter()
        self._busy_gpus: Counter[Node] = Counter()
        self._latest: dict[Node, Sequence[File]] = {}
        self._freed = threading.Condition()

    @property
    def built(self) -> int:
        return sum(self._built.values())

    def host(self, probe: Probe) -> Mapping[str, str]:
        host = self._nodes.host
        return host_of(probe, host.facts, self._devices, str(host.gpus.driver or ""))

    def has_gpu(self) -> bool:
        return bool(self._devices)

    def run(self, spec: TrialSpec, cancel: threading.Event | None = None) -> Run:
        if spec.existing:
            raise BadInput(
                "An environment on this host can't be probed on a cluster.",
                "Drop --ray, or give --constraints without --environment.",
            )
        if spec.script and is_local(spec):
            return Run(125, void="a repro that needs local wheels can't be run on a node")
        on_gpu = bool(devices_for(spec.probe, self._devices))
        failed: list[Node] = []
        while True:
            with self._place(spec, on_gpu, failed, cancel) as node:
                try:
                    return self._run_on(node, spec, on_gpu, cancel)
                except (Lost, ToolError) as error:
                    failed.append(node)
                    if len(failed) == _TRIES or (
                        isinstance(error, ToolError) and self._all_failed(failed)
                    ):
                        raise _tool_error(node, error) from None
                    with contextlib.suppress(Lost):
                        self._nodes.ask(node, "ping")

    def prepare(self, spec: TrialSpec, needed: bool = False) -> bool:
        """Which node will be free for it is not known yet."""
        return False

    def missing(self, files: Sequence[File]) -> Sequence[File]:
        """On the node that lacks the fewest."""
        lacking = [lacks for lacks, _ in self._cached(tuple(files)).values()]
        return min(lacking, key=_size, default=files)

    def clear(self, names: Iterable[str]) -> None:
        chosen = list(names)
        for node in self._nodes.usable:
            with contextlib.suppress(Lost):
                self._nodes.ask(node, "clear", chosen, seconds=600)

    def _run_on(
        self, node: Node, spec: TrialSpec, on_gpu: bool, cancel: threading.Event | None
    ) -> Run:
        shipment = Shipment(node.folder)
        request = ("run", shipment.spec(spec), on_gpu)
        run, built = self._nodes.run_trial(node, request, shipment.uploads, on_gpu, cancel)
        self._built[node] = max(built, self._built.get(node, 0))
        if run.status:  # A node that is going down may kill a probe's children before the rest.
            time.sleep(_AFTERMATH_SECONDS)
            self._nodes.ask(node, "ping")
        return replace(run, node=node.name)

    def _all_failed(self, nodes: Sequence[Node]) -> bool:
        return set(nodes) >= set(self._nodes.usable)

    def _cached(self, files: tuple[File, ...]) -> dict[Node, tuple[Sequence[File], bool]]:
        def ask(node: Node) -> tuple[Sequence[File], bool]:
            with contextlib.suppress(Lost, process.Cancelled):
                lacks, ready = self._nodes.ask(node, "cached", Shipment(node.folder).files(files))
                return lacks, ready
            return files, False

        nodes = self._nodes.usable
        return dict(zip(nodes, each(ask, nodes), strict=True))

    @contextlib.contextmanager
    def _place(
        self, spec: TrialSpec, on_gpu: bool, failed: Sequence[Node], cancel: threading.Event | None
    ) -> Iterator[Node]:
        """Of the nodes with a free slot, the one that has the least to download and build."""
        cached = self._cached(spec.files)

        def cost(node: Node) -> tuple[bool, int, bool, float]:
            lacks, ready = cached.get(node, (spec.files, False))
            coming = set(self._latest.get(node, ()) if self._busy[node] else ())
            size = _size([file for file in lacks if file not in coming])
            ready = ready or coming == set(spec.files)
            return node in failed, size, not ready, self._busy[node] / node.slots

        with self._freed:
            node = min(self._free(on_gpu, failed, cancel), key=cost)
            if (size := cost(node)[1]) > _LARGE:
                self._progress.say(f"Downloading {spell_size(size)} on {node.name}.")
            self._busy[node] += 1
            self._busy_gpus[node] += on_gpu
            self._latest[node] = spec.files
        try:
            yield node
        finally:
            with self._freed:
                self._busy[node] -= 1
                self._busy_gpus[node] -= on_gpu
                self._freed.notify_all()

    def _free(
        self, on_gpu: bool, failed: Sequence[Node], cancel: threading.Event | None
    ) -> list[Node]:
        last_seen = time.monotonic()
        while not (cancel and cancel.is_set()):
            usable = self._nodes.usable
            if free := [
                node
                for node in [node for node in usable if node not in failed] or usable
                if self._busy[node] < node.slots
                if not on_gpu or self._busy_gpus[node] < node.gpu_slots
            ]:
                return free
            if usable:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _PATIENCE_SECONDS:
                raise ToolError(
                    f"Every node was lost, and none joined in {_PATIENCE_SECONDS} s.",
                    "Fix the cluster, then run again to resume.",
                )
            self._freed.wait(0.2)
        raise process.Cancelled


def _size(files: Sequence[File]) -> int:
    return sum(file.size or 1 for file in files)


def _tool_error(node: Node, error: Lost | ToolError) -> ToolError:
    if isinstance(error, ToolError):
        return ToolError(f"On the node {node.name}: {error.cause}", error.next_step)
    return ToolError(
        f"A trial lost its worker {_TRIES} times, last on {node.name}: {error}.",
        "Check the cluster's logs and memory, then run again to resume.",
    )
