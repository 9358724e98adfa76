"""`python -m weald` is the `weald` command."""

from weald.cli.main import main

raise SystemExit(main())
