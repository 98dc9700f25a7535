# The gateway. Mount a task, and give the arguments of `confgen serve`:
#
#   docker build -t confgen .
#   docker run -p 8711:8711 -e CONFGEN_TOKEN -e OPENAI_API_KEY --stop-timeout 620 \
#     -v "$PWD/task.toml:/task.toml:ro" -v confgen:/data confgen /task.toml --gamma 0.95
#
# CI has no engine to build it with. .ci/try_dockerfile.py carries out these steps without one.
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /build/
COPY src /build/src
RUN pip install --no-cache-dir "/build[postgres,student]" && rm -r /build

# Unless --store names a database, the store is kept here.
RUN install -d -o 65534 -g 65534 /data
WORKDIR /data
# A student's encoder is downloaded once, to here.
ENV HF_HOME=/data/huggingface
# This is nobody. Only from a number can Kubernetes tell that it is not root.
USER 65534:65534

EXPOSE 8711
HEALTHCHECK --start-period=30s --timeout=5s CMD ["python", "-c", \
  "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8711); c.request('GET', '/health'); assert c.getresponse().status == 200"]
# On this address, it does not start without CONFGEN_TOKEN.
ENTRYPOINT ["confgen", "serve", "--host", "0.0.0.0", "--port", "8711"]
CMD ["--help"]
