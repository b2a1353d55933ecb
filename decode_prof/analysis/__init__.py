"""Pure functions from traces to results. No I/O."""
