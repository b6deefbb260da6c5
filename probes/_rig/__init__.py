"""What the built-in probes share. It runs inside the environment under test, on Python 3.9+.

`upstream` is the one place that knows how releases of vLLM and LMCache differ. Those packages and
torch are imported inside functions, after `report.run` has switched their usage reports off.
"""
