"""The two ends of a hunt, as `--good` and `--bad` give them."""

import os
from pathlib import Path

from knowngood.inputs.project_files import ProjectFiles, markers_of, python_for
from knowngood.inputs.projects import project_of
from knowngood.inputs.states import read_state
from knowngood.model.pins import PackageList, ProjectPythons
from knowngood.resolve.states import State


def read_ends(
    good: str | None,
    bad: str,
    python: str | None,
    requirements: Path | None = None,
    good_python: str | None = None,
) -> tuple[State | None, State, str | None, str | None]:
    """The two states, their Python, and the good end's own if it has another.

    A list that names its Python is read again with that one's markers.
    """

    def read(text: str, python: str | None, before: State | None = None) -> State:
        if before and os.path.exists(text) and Path(text).is_fifo():
            return before
        return read_state(text, markers_of(python))

    good = good or (bad if good_python else None)  # The same state, on the other Python.
    bad_state = read(bad, python)
    good_state = (
        read(good, good_python or python, bad_state if good == bad else None) if good else None
    )
    states = [bad_state] if good_python else [bad_state, good_state]
    stated = [s.python for s in states if isinstance(s, PackageList) and s.python]
    if python is None and len(set(stated)) > 1:
        good_python = stated[1]
    projects = [s.pythons for s in states if isinstance(s, PackageList)]
    if project := project_of(requirements):
        projects.append(ProjectFiles.on_disk(project.folder).pythons())
    elif requirements or (projects and set(projects) == {ProjectPythons()}):
        projects.append(ProjectFiles.on_disk(Path()).pythons())
    if python is None and not stated and (fitting := python_for(projects)):
        stated = [fitting]
    if python is None and stated:
        bad_state = read(bad, stated[0], bad_state)
        good_state = read(good, good_python or stated[0], good_state) if good else None
    return good_state, bad_state, python or next(iter(stated), None), good_python
