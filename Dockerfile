# Builds two images. `engine` is ENGINE_IMAGE, which holds SGLang or vLLM, with the slim wheel.
# `ledger`, the default, runs every other service.
ARG ENGINE_IMAGE=lmsysorg/sglang:v1.0.1

FROM python:3.11.14-slim-bookworm AS source
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY cacheledger cacheledger
COPY cacheledger_app cacheledger_app
COPY dashboards dashboards
COPY ingest ingest
COPY ledger ledger
COPY sglang_hooks sglang_hooks
COPY vllm_hooks vllm_hooks
COPY scripts/slim-project scripts/
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /source/dist . \
    && python scripts/slim-project /slim \
    && pip wheel --no-cache-dir --no-deps --wheel-dir /source/dist/slim /slim

FROM ${ENGINE_IMAGE} AS engine
# constraints.txt is not used here, so that pip keeps the engine's own versions of shared packages.
RUN --mount=from=source,source=/source,target=/source \
    python3 -m pip install --no-cache-dir /source/dist/slim/*.whl
RUN useradd --uid 10001 --user-group --create-home cacheledger \
    && install -d -m 700 -o cacheledger -g cacheledger /var/lib/cacheledger-engine /home/cacheledger/.cache
# Compiled kernels go under $HOME/.cache. But if the package flashinfer-cubin is installed, FlashInfer writes
# links, locks and missing kernels inside it. The kernels keep their owner, or this layer would copy them all.
RUN cubins=$(python3 -c 'import importlib.util as u; u.find_spec("flashinfer_cubin") and print(__import__("flashinfer_cubin").get_cubin_dir())') \
    && if [ -n "$cubins" ]; then mkdir -p "$cubins" \
        && find "$cubins" \( -type d -o -name '*.lock' \) -exec chown 10001:10001 {} +; fi
COPY scripts/serve-engine /usr/local/bin/
USER 10001:10001
WORKDIR /home/cacheledger
ENV HOME=/home/cacheledger CACHELEDGER_HOME=/var/lib/cacheledger-engine
ENTRYPOINT ["serve-engine"]

FROM python:3.11.14-slim-bookworm AS ledger
RUN --mount=from=source,source=/source,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source/dist/*.whl
# Create the mount points now, because a new volume inherits its mount point's owner.
RUN useradd --uid 10001 --user-group --create-home cacheledger \
    && install -d -m 700 -o cacheledger -g cacheledger \
        /var/lib/cacheledger /var/lib/cacheledger/journal /var/lib/cacheledger-storage \
        /var/lib/cacheledger-backups /var/lib/cacheledger-engine /var/lib/cacheledger-dashboard
USER 10001:10001
WORKDIR /home/cacheledger
ENV CACHELEDGER_HOME=/var/lib/cacheledger PYTHONUNBUFFERED=1
ENTRYPOINT ["cacheledger"]
CMD ["--help"]
