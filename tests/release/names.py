"""The names that deployments rely on: variables, headers, metrics, page URLs and entry points."""

import ast
import re
import tomllib

from dashboards import views
from tests.support.data import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def source_files():
    return sorted(file for package in PACKAGES for file in (CHECKOUT / package).rglob("*.py"))


def deployed():
    found = {
        line
        for file in source_files()
        for node in ast.walk(ast.parse(file.read_bytes()))
        for line in _names(node)
    }
    found |= {f"page /{view.path}" for group in views.views_by_group().values() for view in group}
    for group, entries in PROJECT["project"]["entry-points"].items():
        found |= {f"entry-point {group} {name} = {target}" for name, target in entries.items()}
    return sorted(found)


def _names(node):
    """Only a whole string counts, so a message that mentions a name does not keep it in the pin."""
    match node:
        case ast.Constant(str(text)) if re.fullmatch(r"CACHELEDGER_[A-Z_]+", text):
            yield f"variable {text}"
        case ast.Constant(str(text)) if re.fullmatch(
            r"(?i)x-(cache|request)-[\w-]+|traceparent|webhook-\w+", text
        ):
            yield f"header {text.lower()}"
        case ast.Call(ast.Name("_variable" | "_is_on"), [ast.Constant(name)]):
            yield f"variable CACHELEDGER_{name}"
        case ast.Call(ast.Name("gauge" | "counter" as kind), [ast.Constant(name), _, _, *labels]):
            yield f"metric cacheledger_{name} {kind} {{{' '.join(map(ast.literal_eval, labels))}}}"
