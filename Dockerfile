# Debian or Ubuntu, which get their own Python. Or any image with a shell, CA certificates and Python 3.11 or later.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS base
# Further extras, with commas between: msk adds IAM logins for Amazon MSK, and kerberos adds GSSAPI.
ARG EXTRAS=""
RUN command -v apt-get || exit 0; \
    packages=; \
    command -v python3 || packages="python3 ca-certificates"; \
    case "$EXTRAS" in *kerberos*) packages="$packages libgssapi-krb5-2" ;; esac; \
    apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/log/apt
# Python's own images ship the standard library without bytecode, and a read-only root cannot cache it.
RUN python3 -c "import compileall, re, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2, rx=re.compile('/(tests?|site-packages|idlelib|lib2to3)/'))"

FROM base AS build
ARG EXTRAS=""
RUN command -v apt-get || exit 0; \
    packages="python3-venv binutils"; \
    case "$EXTRAS" in *kerberos*) packages="$packages gcc libc6-dev libkrb5-dev python3-dev" ;; esac; \
    apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN python3 -m venv /opt/logkeel \
 && /opt/logkeel/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt ".[azure${EXTRAS:+,$EXTRAS}]" \
 && /opt/logkeel/bin/pip uninstall --yes setuptools pip
# What is never loaded: AWS's services other than S3 and its logins, zstandard's build for PyPy, the colouring of
# other languages than Python, the sources of compiled modules, and debugging symbols.
RUN cd /opt/logkeel/lib/python3*/site-packages \
 && find botocore/data -mindepth 1 -maxdepth 1 -type d \
      ! -name s3 ! -name sts ! -name sso ! -name sso-oidc ! -name signin -exec rm -r {} + \
 && rm -f zstandard/_cffi.*.so \
 && find pygments/lexers -type f ! -name __init__.py ! -name _mapping.py ! -name python.py ! -name special.py -delete \
 && find . -type f \( -name '*.c' -o -name '*.h' -o -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' \) -delete \
 && if command -v strip; then find . -name '*.so' -exec strip --strip-unneeded {} +; fi
COPY deploy/image/logkeel-sidecar /opt/logkeel/bin/
# Bytecode that is not tied to file times stays valid when a builder resets them.
# Libraries keep nothing else. logkeel's own source stays, for tracebacks.
RUN cd /opt/logkeel/lib/python3*/site-packages \
 && /opt/logkeel/bin/python -B -m compileall -q -f --invalidation-mode unchecked-hash "$PWD/logkeel" \
 && /opt/logkeel/bin/python -B -m compileall -q -b -x /site-packages/logkeel/ "$PWD" \
 && find . -name '*.py' ! -path './logkeel/*' -delete \
 && chmod 755 /opt/logkeel/bin/logkeel-sidecar \
 && chmod -R a+rX /opt/logkeel

FROM base
LABEL org.opencontainers.image.title="logkeel" \
      org.opencontainers.image.description="Continuous backup and restore of the control plane of a Kafka or Redpanda cluster"
COPY --from=build /opt/logkeel /opt/logkeel
ENV PATH=/opt/logkeel/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can check runAsNonRoot. Nothing belongs to it: any other uid works as well.
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["logkeel"]
CMD ["run"]
