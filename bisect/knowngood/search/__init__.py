"""Pure algorithms: they ask for a trial and are told the outcome."""
