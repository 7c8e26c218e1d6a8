# The hooks are this checkout's own tools, so their versions are those of constraints.txt. See `make hooks`.
exclude: ^tests/release/frozen/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: imports
        name: import directions
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy --strict
        language: system
        types: [python]
        pass_filenames: false
        stages: [pre-push]
