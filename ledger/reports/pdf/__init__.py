"""Any report as a PDF. It needs no network and no font of the host's."""
