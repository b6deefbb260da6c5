"""Titles, values and file names that mean something to pip or to Docker."""

import re

from knowngood.outputs.fragment import _env_line
from support.images import write_stack


def test_a_line_break_or_an_encoding_in_the_text_breaks_no_file(kg, index):
    index.add("lib", "1.0")
    write_stack(
        kg, {"lib": "*"}, "import lib", '[env]\nLINES = "one\\nFROM two"\nSETTINGS = "a\\nb.yaml"'
    )
    stack = kg.write(
        "my\nstack.toml",
        f'title = "Video encoding: fast"\n{(kg.folder / "stack.toml").read_text()}',
    )
    kg.write("a\nb.yaml", "size: 1")
    ran = kg("bisect", stack, "--driver", "570", "--cuda", "13.0")
    assert ran.status == 0, ran

    fragment = ran.read("Dockerfile.fragment")
    for line in filter(None, fragment.replace("\\\n", "").splitlines()):
        assert line.split()[0] in ("#", "ARG", "COPY", "ENV", "RUN"), line
    assert "# Set LINES when you start the container" in fragment
    assert 'ENV SETTINGS="/opt/knowngood/settings/SETTINGS/a_b.yaml"' in fragment
    assert ran.read("image/settings/SETTINGS/a_b.yaml") == "size: 1"

    for name in "constraints.txt", "constraints-short.txt":
        assert re.search(r"coding[:=]\s*([-\w.]+)", ran.read(name))[1] == "utf-8"
    assert "# target: CUDA 13.0; driver 570 with cuda-compat" in ran.read("constraints.txt")


def test_env_has_only_the_escapes_that_docker_reads():
    assert _env_line("A", 'a\t"$b"\\') == 'ENV A="a\t\\"\\$b\\"\\\\"'
