"""An import path of version 0.1.0. New code imports from `dashboards.components.page_context`."""

from dashboards.components.page_context import PageContext as Visit

__all__ = ["Visit"]
