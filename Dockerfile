# Not built or run by this project's tests. docs/zones.md describes its use.
FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/rillfold && /opt/rillfold/bin/pip install --no-cache-dir '.[all]'

FROM python:3.15-slim
COPY --from=build /opt/rillfold /opt/rillfold
RUN useradd --uid 10001 rillfold && install -d -o rillfold /data
USER 10001
WORKDIR /data
# With no RILLFOLD_STORE, the store is SQLite in this volume. Set RILLFOLD_API_KEY in any case.
VOLUME /data
ENV PATH=/opt/rillfold/bin:$PATH RILLFOLD_LISTEN=0.0.0.0:8302
EXPOSE 8302
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-c", \
    "import urllib.request as web; web.urlopen('http://127.0.0.1:8302/health', timeout=8)"]
ENTRYPOINT ["rillfold"]
CMD ["serve"]
