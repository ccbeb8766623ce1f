# `docker build .` compiles in this stage, which needs BuildKit. On Linux, `make image` compiles on the
# host instead and gives the same two folders to the last stage alone, so that no base image is pulled.
FROM docker.io/library/rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/src/target --mount=type=cache,target=/usr/local/cargo/registry \
    cargo build --release --locked && tools/venv runtime python tools/bundle.py image target/release/modelet /

FROM scratch
# The libraries seldom change, so a node that has them pulls only the program's layer.
COPY --from=build /libraries /
COPY --from=build /program /
LABEL org.opencontainers.image.title="modelet" org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/usr/local/bin ORT_DISABLE_TELEMETRY=1
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/modelet"]
