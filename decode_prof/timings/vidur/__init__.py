"""The tables as CSV files in the columns and units of the Vidur simulator. docs/simulators.md describes them."""
