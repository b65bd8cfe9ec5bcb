# Any image with a shell, CA certificates and Python 3.11 or later (with venv) will do as the base.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# EXTRAS=msk adds IAM logins for Amazon MSK.
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN python3 -m venv /opt/logkeel \
 && /opt/logkeel/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}" \
 && /opt/logkeel/bin/pip uninstall --yes setuptools pip
COPY deploy/image/logkeel-sidecar /opt/logkeel/bin/
# Bytecode that is not tied to file times stays valid when a builder resets them.
RUN /opt/logkeel/bin/python -m compileall -q -f --invalidation-mode unchecked-hash /opt/logkeel/lib \
 && chmod 755 /opt/logkeel/bin/logkeel-sidecar \
 && chmod -R a+rX /opt/logkeel

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="logkeel" \
      org.opencontainers.image.description="Continuous backup and restore of the control plane of a Kafka or Redpanda cluster"
# Python's own images ship the standard library without bytecode, and a read-only root cannot cache it.
RUN python3 -c "import compileall, re, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2, rx=re.compile('/(tests?|site-packages|idlelib|lib2to3)/'))"
COPY --from=build /opt/logkeel /opt/logkeel
ENV PATH=/opt/logkeel/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can check runAsNonRoot. Nothing belongs to it: any other uid works as well.
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["logkeel"]
CMD ["run"]
