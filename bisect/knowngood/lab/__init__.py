"""Side effects: uv, processes, the ledger, NVML."""
