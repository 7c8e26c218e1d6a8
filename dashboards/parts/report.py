"""An import path of version 0.1.0. New code imports from `dashboards.components.report`."""

from dashboards.components.report import draw_report

__all__ = ["draw_report"]
