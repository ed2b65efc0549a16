# These hooks run the tools of the active environment (the `dev` extra), so they have the versions that CI has.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
        require_serial: true
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^(n2v|napari_n2v)/.*\.pyi?$
        pass_filenames: false
      - id: lint-imports
        name: import layers
        entry: lint-imports
        language: system
        files: ^(n2v|napari_n2v)/.*\.py$|^pyproject\.toml$
        pass_filenames: false
