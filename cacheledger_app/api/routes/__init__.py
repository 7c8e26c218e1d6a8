"""The routes under /v1, one file for each topic. Each file lists its `ROUTERS`."""
