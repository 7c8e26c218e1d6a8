"""An import path of version 0.1.0. New code imports from `dashboards.components.markup`."""

from dashboards.components.markup import Html, boxed, heading, join, notice, remark, sentence, show, sign, tag

__all__ = ["Html", "boxed", "heading", "join", "notice", "remark", "sentence", "show", "sign", "tag"]
