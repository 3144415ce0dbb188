# It needs pip, glibc and libstdc++: several dependencies have no wheels for Alpine.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/berth UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
# Dependencies come first, so that a change to the code rebuilds only the last layer.
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --no-install-project
COPY README.md ./
COPY src src
RUN uv sync --locked --no-dev --no-editable

FROM ${BASE}
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH PYTHONUNBUFFERED=1
# Numeric, so that kubelet can verify runAsNonRoot.
USER 65532:65532
# Fails here, and not in the cluster, if the base lacks a library.
RUN berth scheduler --help >/dev/null
EXPOSE 9080
ENTRYPOINT ["berth"]
CMD ["--help"]
