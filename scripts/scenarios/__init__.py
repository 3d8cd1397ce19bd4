"""The scenarios of `scripts/scale`: each loads a broker of its own and reports its figures."""
