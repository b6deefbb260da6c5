"""The issue forms that come with knowngood."""

import tomllib

from knowngood.inputs import shipped
from knowngood.model.report import Form, Section


def read_forms() -> tuple[Form, ...]:
    text = (shipped.CONSTRAINTS / "forms.toml").read_text(encoding="utf-8")
    return tuple(
        Form(
            form["repository"],
            tuple(
                Section(section["heading"], tuple(section["parts"]), section.get("note", ""))
                for section in form["sections"]
            ),
            form.get("title", ""),
            tuple(form["distributions"]),
        )
        for form in tomllib.loads(text)["forms"]
    )
