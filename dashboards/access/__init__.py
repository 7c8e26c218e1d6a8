"""Sign-in and access control: the access file, the session's principal, and the HTTP middleware."""
