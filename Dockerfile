# Any Debian-like image with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS installed
ENV PIP_NO_CACHE_DIR=1
COPY . /src
RUN python3 -m venv /opt/demur \
    && /opt/demur/bin/pip install --quiet --constraint /src/constraints.txt /src

# The libraries' own tests and installers are a tenth of the size.
FROM installed AS trimmed
RUN cd /opt/demur/lib/python3*/site-packages \
    && find numpy scipy matplotlib mpl_toolkits -type d -name tests -prune -exec rm -r {} + \
    && rm -rf onnx/backend/test onnx/test \
    && /opt/demur/bin/pip uninstall --quiet --yes pip setuptools

FROM installed AS installed-with-torch
# Where torch comes from: .../whl/cu130 for CUDA, or empty for pip's default index.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
RUN /opt/demur/bin/pip install --quiet --no-deps --constraint /src/constraints.txt \
       ${TORCH_INDEX_URL:+--index-url $TORCH_INDEX_URL} torch torchvision \
    && /opt/demur/bin/pip install --quiet --constraint /src/constraints.txt '/src[torch]'

FROM ${BASE_IMAGE} AS runner
RUN useradd --uid 10001 --no-create-home demur && install --directory --owner demur /var/cache/demur
USER 10001
ENV PATH=/opt/demur/bin:$PATH DEMUR_HOST=0.0.0.0 DEMUR_PORT=8000 DEMUR_CACHE_DIR=/var/cache/demur PYTHONUNBUFFERED=1
ENV MPLCONFIGDIR=/var/cache/demur/matplotlib
EXPOSE 8000
# With no proxy: where a hospital sets http_proxy, urlopen would send even this through it.
HEALTHCHECK --interval=15s --timeout=5s --start-period=180s \
    CMD python -c "import os, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(f'http://127.0.0.1:{os.environ[\"DEMUR_PORT\"]}/healthz')"
ENTRYPOINT ["demur"]
CMD ["serve"]

# To import, train, compile or run on a GPU: --target torch
FROM runner AS torch
COPY --from=installed-with-torch /opt/demur /opt/demur

# The default, which has no torch.
FROM runner AS serving
COPY --from=trimmed /opt/demur /opt/demur
