"""The HTTP API. Each route only translates: it calls one service or report, for the caller's principal."""
