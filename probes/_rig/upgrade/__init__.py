"""The `upgrade` probe: the previous lock's environment beside the new one.

`mixes` decides what to try and what it means, and never imports vLLM. `sides` starts one process in
each environment, which imports vLLM once. That process runs `steps`, and forks each engine and
server.
"""
