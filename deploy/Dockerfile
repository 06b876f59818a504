# From the repository's root: docker build --file deploy/Dockerfile --tag flightgate .

FROM rust:1.100-bookworm AS build
# The build fetches DuckDB's library with npm. Debian keeps only its latest version, so that cannot be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends npm \
    && rm -rf /var/lib/apt/lists/* \
    && rustup component add llvm-tools
WORKDIR /source
COPY . .
RUN make dist \
    && mkdir /unpacked /state \
    && tar -xzf target/dist/flightgate-*.tar.gz -C /unpacked --strip-components=1

# It has the C++ library that DuckDB needs and the public certificate authorities, but no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /unpacked /opt/flightgate
COPY --from=build --chown=65532:65532 /state /var/lib/flightgate
# These addresses are beyond loopback, so the gateway starts only with TLS or listen.allow_plaintext.
ENV PATH=/opt/flightgate/bin \
    FLIGHTGATE_LISTEN__FLIGHT=0.0.0.0:32010 \
    FLIGHTGATE_LISTEN__ADMIN=0.0.0.0:32011
USER 65532:65532
WORKDIR /var/lib/flightgate
VOLUME /var/lib/flightgate
EXPOSE 32010 32011
ENTRYPOINT ["flightgate"]
CMD ["serve"]
