# The `zabfast` command. For `zabfast run`, build on this image and copy your machine into /app.
FROM python:3.13 AS build
WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY zabfast zabfast
RUN python -m venv /opt/zabfast && /opt/zabfast/bin/pip install --no-cache-dir .

FROM python:3.13-slim
COPY --from=build /opt/zabfast /opt/zabfast
COPY docs/examples/jobs.py /app/
# A new Docker volume takes its owner from here.
RUN install -d -o 10001 -g 10001 /data
ENV PATH=/opt/zabfast/bin:/usr/local/bin:/usr/bin:/bin
ENV ZABFAST_DATA_DIR=/data/node
USER 10001:10001
WORKDIR /app
VOLUME /data
ENTRYPOINT ["zabfast"]
