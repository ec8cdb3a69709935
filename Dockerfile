FROM rust:1.95-bookworm AS build
ARG TARGETPLATFORM
WORKDIR /src
COPY . .
# cargo's own lock is outside these folders, so builds that run at once must not share them.
RUN --mount=type=cache,id=registry-$TARGETPLATFORM,sharing=locked,target=/usr/local/cargo/registry \
    --mount=type=cache,id=target-$TARGETPLATFORM,sharing=locked,target=/cache \
    CARGO_TARGET_DIR=/cache make dist

# tests/e2e builds its image by reading this stage.
FROM scratch
COPY --from=build /src/target/dist/rootgraft /rootgraft
COPY --from=build /src/target/dist/rootgraft-init /rootgraft-init
USER 65532:65532
ENTRYPOINT ["/rootgraft"]
