"""The command, as ``python -m n2v``."""

from n2v.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
