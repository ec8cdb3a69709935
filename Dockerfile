FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/cache \
    CARGO_TARGET_DIR=/cache make dist

# tests/e2e builds its image by reading this stage.
FROM scratch
COPY --from=build /src/target/dist/rootgraft /rootgraft
COPY --from=build /src/target/dist/rootgraft-init /rootgraft-init
USER 65532:65532
ENTRYPOINT ["/rootgraft"]
