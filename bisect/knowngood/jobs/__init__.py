"""One module per command, wiring the other folders together."""
