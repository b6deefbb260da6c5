"""Run the command that a run told its user to run next."""

import shlex


def run_printed(kg, ran):
    lines = (line.strip() for line in f"{ran.err}\n{ran.out}".splitlines())
    (line,) = (line for line in lines if line.startswith("knowngood bisect "))
    words = shlex.split(line)[1:]
    del words[words.index("--run-dir") : words.index("--run-dir") + 2]
    return kg(*words)
