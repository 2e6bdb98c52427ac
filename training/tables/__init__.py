"""The generated parts of the README and docs. `make docs` rewrites them."""
