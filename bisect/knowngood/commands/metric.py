"""`--metric`: the probe that is measured, and its verdicts."""

from collections.abc import Sequence
from dataclasses import replace

from knowngood.commands.session import Session
from knowngood.model.errors import BadInput
from knowngood.model.metric import Metric
from knowngood.model.pins import Pins
from knowngood.model.stack import Probe
from knowngood.search.measures import Measures
from knowngood.search.protocols import Trial


def measured(probes: Sequence[Probe], text: str, good: str | None, ray: str | None) -> Probe:
    """`text` is what `--metric` was given."""
    metric = Metric.parse(text)
    if len(probes) > 1:
        raise BadInput("--metric measures one command.", "Give `-- COMMAND`, or one --probe.")
    if good is None:
        raise BadInput("--metric needs both ends, to see which way is bad.", "Add --good STATE.")
    if ray:
        raise BadInput("--metric compares runs on one machine.", "Drop --ray.")
    return replace(probes[0], metric=metric)


def measures_of(session: Session, trial: Trial, good: Pins) -> Measures | None:
    """None in a run without `--metric`."""
    metric = session.lab.probes[0].metric
    return Measures(trial, metric, good, session.lab.show) if metric else None
