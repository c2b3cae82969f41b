"""HTML templates in which every piece of text is escaped."""

from collections.abc import Callable
from typing import Any

import jinja2


def template(package: str, name: str, **filters: Callable[..., Any]) -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(package, ""), autoescape=True)
    environment.filters.update(filters)
    return environment.get_template(name)
