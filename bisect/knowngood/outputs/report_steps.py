"""How a report tells its reader to see the failure, and which runs of its scripts were made."""

import shlex
from collections.abc import Iterator

from knowngood.model.redact import redact
from knowngood.model.report import Report, Repro
from knowngood.outputs.markdown import code, fenced, folded
from knowngood.outputs.repro import portable_command, public_requirement, split_env

# An issue holds 65,536 characters.
_LONGEST_INLINE_SCRIPT = 30_000


def shown_command(report: Report) -> str:
    files = report.repro.files if report.repro else ()
    return shlex.join(redact(word, report.passed) for word in portable_command(report.probe, files))


class Steps:
    def __init__(self, report: Report) -> None:
        self.report = report

    def paragraphs(self) -> Iterator[str]:
        report = self.report
        env, withheld = split_env(report.env, report.passed)
        if report.repro:
            yield from self._with_repro(report.repro)
        else:
            needs, also = "files that couldn't be carried along", ""
            if report.projects:
                needs += ", or the project's metadata"
                also = f", then {', '.join(report.projects)} (`pip install --no-deps -e .`)"
            yield (
                f"There is no `repro.py`: the command needs {needs}. "
                f"Install the pins that are listed in full in this report on Python "
                f"{report.python}{also}, and run this in the project's folder:"
            )
            settings = "".join(f"{name}={shlex.quote(value)} " for name, value in env.items())
            yield fenced(settings + shown_command(report), "sh")
        if withheld:
            yield f"Also set, with values that are withheld: {', '.join(map(code, withheld))}."

    def _with_repro(self, repro: Repro) -> Iterator[str]:
        inline = len(repro.script) <= _LONGEST_INLINE_SCRIPT
        yield f"Save `repro.py` ({'below' if inline else 'attached'}) in an empty folder, and run:"
        yield fenced("uv run repro.py", "sh")
        yield " ".join([*self._contents(repro), *self._runs(repro)])
        if inline:
            yield folded("repro.py", fenced(repro.script, "python"))
        if repro.gpu_script:
            yield (
                "`repro_gpu.py` asks the same of a real model on a GPU, through the public API "
                "alone. It has not been run."
            )
            yield folded("repro_gpu.py", fenced(repro.gpu_script, "python"))

    def _contents(self, repro: Repro) -> Iterator[str]:
        if repro.shown:
            yield "It needs no GPU."
        elif self.report.probe.script:
            why = "a short script didn't show" if repro.short_tried else "no short script fits"
            yield f"It carries the whole probe, because {why} this failure."
        elif repro.files:
            yield f"It carries {', '.join(map(code, repro.files))}."
        if repro.test:
            yield f"It runs only {code(redact(repro.test, self.report.passed))}."

    def _edit(self, repro: Repro) -> str:
        """What turns it into the passing side. Empty if that is not known."""

        def only(one: tuple[str, ...], other: tuple[str, ...]) -> str:
            return ", ".join(
                code(public_requirement(r, self.report.passed)) for r in one if r not in other
            )

        if repro.switch:
            return f"set {code(repro.switch[1])}"
        new, old = only(repro.passes, repro.fails), only(repro.fails, repro.passes)
        if not (self.report.culprit and (repro.passes or repro.seen_to_pass) and (new or old)):
            return ""
        edit = f"replace {old} with {new}" if old and new else f"add {new}"
        return f"{edit if new else f'remove {old}'} in its header"

    def _runs(self, repro: Repro) -> Iterator[str]:
        if edit := self._edit(repro):
            yield f"For the passing side, {edit}."
        if self.report.culprit and self.report.culprit.metric:
            yield "It exits 0 on both sides. The numbers come from trials, and not from the script."
        elif repro.seen_to_fail and repro.seen_to_pass and edit:
            yield "It was run on both sides: it fails as it is, and passes with that change."
        elif repro.seen_to_fail:
            yield "It was run as it is, and fails with this error."
            if edit:
                yield "It has not been seen to pass with that change."
        else:
            yield "The script itself has not been seen to fail: the error comes from a trial."
        if repro.in_place:
            yield "That was with `python`, in the environment below, and not with `uv run`."
