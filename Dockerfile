FROM python:3.15-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/graphfeed && /opt/graphfeed/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.15-slim
COPY --from=build /opt/graphfeed /opt/graphfeed
ENV PATH=/opt/graphfeed/bin:$PATH
RUN useradd --create-home graphfeed
USER graphfeed
WORKDIR /project
ENTRYPOINT ["graphfeed"]
