"""Which GPUs a compiled module has code for."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class GpuCode:
    """Capabilities are written as nvcc does: 89 is 8.9."""

    machine: tuple[int, ...] = ()
    """Runs on the same major capability, with an equal or higher minor."""
    ptx: tuple[int, ...] = ()
    """The driver compiles it for this capability or any later one."""
    exact: tuple[int, ...] = ()
    """Targets such as sm_90a, which run on their own capability alone."""

    def runs_on(self, capability: str) -> bool:
        major, _, minor = capability.partition(".")
        gpu = 10 * int(major) + int(minor or 0)
        return (
            gpu in self.exact
            or any(sm <= gpu for sm in self.ptx)
            or any(sm <= gpu and sm // 10 == gpu // 10 for sm in self.machine)
        )

    @property
    def capabilities(self) -> tuple[str, ...]:
        every = sorted({*self.machine, *self.ptx, *self.exact})
        return tuple(f"{sm // 10}.{sm % 10}" for sm in every)
