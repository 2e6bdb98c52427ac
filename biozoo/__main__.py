"""`python -m biozoo`."""

from biozoo.cli import main

raise SystemExit(main())
