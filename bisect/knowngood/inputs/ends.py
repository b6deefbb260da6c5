"""The two ends of a hunt, as `--good` and `--bad` give them."""

import os
from pathlib import Path

from knowngood.inputs.project_files import ProjectFiles, markers_of, python_for
from knowngood.inputs.projects import project_of
from knowngood.inputs.states import read_state
from knowngood.model.errors import BadInput
from knowngood.model.pins import PackageList, ProjectPythons
from knowngood.resolve.states import State


def read_ends(
    good: str | None, bad: str, python: str | None, requirements: Path | None = None
) -> tuple[State | None, State, str | None]:
    """The two states, and their Python. A list that names one is read again with its markers."""

    def read(text: str, python: str | None) -> State:
        return read_state(text, markers_of(python))

    texts = dict.fromkeys(filter(None, (bad, good)))
    states = {text: read(text, python) for text in texts}
    stated = [s.python for s in states.values() if isinstance(s, PackageList) and s.python]
    if python is None and len(set(stated)) > 1:
        raise BadInput(
            f"The bad end was made on Python {stated[0]}, and the good end on {stated[1]}.",
            "Choose one with --python: a hunt moves packages, and not the interpreter.",
        )
    projects = [s.pythons for s in states.values() if isinstance(s, PackageList)]
    if project := project_of(requirements):
        projects.append(ProjectFiles.on_disk(project.folder).pythons())
    elif requirements or (projects and set(projects) == {ProjectPythons()}):
        projects.append(ProjectFiles.on_disk(Path()).pythons())
    if python is None and not stated and (fitting := python_for(projects)):
        stated = [fitting]
    if python is None and stated:
        pipes = [text for text in texts if os.path.exists(text) and Path(text).is_fifo()]
        states |= {text: read(text, stated[0]) for text in texts if text not in pipes}
    return states.get(good or ""), states[bad], python or next(iter(stated), None)
