FROM python:3.15-slim AS build
ARG EXTRAS=avro,msk,protobuf
WORKDIR /source
COPY . .
RUN python -m venv /opt/drumlin && HATCH_BUILD_NO_HOOKS=1 /opt/drumlin/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt ".[$EXTRAS]"
# Unlike the build hook, this also covers CPUs that are older than the builder's.
RUN /opt/drumlin/bin/python -m drumlin.service.cli.precompile --bundle all

FROM python:3.15-slim
RUN useradd --create-home --uid 10001 drumlin
COPY --from=build /opt/drumlin /opt/drumlin
COPY examples /opt/drumlin/examples
ENV PATH=/opt/drumlin/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/drumlin
EXPOSE 8080
ENTRYPOINT ["drumlin"]
CMD ["--help"]
