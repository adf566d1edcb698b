ARG BASE_IMAGE=python:3.11-slim

# The layers below see only these lists, so other edits to pyproject.toml do not rebuild them.
FROM ${BASE_IMAGE} AS requirements
# "flower" adds what a hub and its sites need.
ARG EXTRAS=""
COPY pyproject.toml constraints.txt /
RUN grep '^torch==' /constraints.txt > /torch.txt && python -c "import tomllib; \
project = tomllib.load(open('/pyproject.toml', 'rb')); \
extras = [line for name in '${EXTRAS}'.split() for line in project['project']['optional-dependencies'][name]]; \
print(*project['build-system']['requires'], *project['project']['dependencies'], *extras, sep='\n')" > /requirements.txt

FROM ${BASE_IMAGE} AS dependencies
# PyPI's torch brings several gigabytes of CUDA. Point this at an index that has the CPU build.
ARG TORCH_INDEX_URL
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT
ARG PIP_NO_CACHE_DIR=1
COPY --from=requirements /torch.txt /opt/trimtab/
# Torch's C++ headers and test programs serve only people who compile extensions.
RUN pip install --no-deps ${TORCH_INDEX_URL:+--index-url $TORCH_INDEX_URL} -r /opt/trimtab/torch.txt \
    && cd /usr/local/lib/python3*/site-packages/torch && rm -rf include test \
    && find bin -type f ! -name torch_shm_manager -delete
COPY --from=requirements /requirements.txt /constraints.txt /opt/trimtab/
# The libraries' own tests go, and Kubernetes' typed calls, since trimtab sends plain JSON.
# The slim image has no bytecode for the standard library, and a read-only pod would compile it at every start.
RUN pip install -r /opt/trimtab/requirements.txt -c /opt/trimtab/constraints.txt \
    && cd /usr/local/lib/python3*/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && find kubernetes -path '*/client/api/*_api.*' -delete \
    && python -m compileall -q -x '/(site-packages|tests?)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# kopf looks its user up in /etc/passwd.
RUN useradd --uid 65532 --no-log-init --home-dir /tmp --shell /usr/sbin/nologin trimtab

FROM dependencies
RUN --mount=type=bind,target=/source pip install --no-cache-dir --no-index --no-deps --no-build-isolation /source
USER 65532:65532
ENV PYTHONUNBUFFERED=1
ENTRYPOINT ["trimtab"]
CMD ["operator"]
