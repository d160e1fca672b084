ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUN_IMAGE=gcr.io/distroless/cc-debian12

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo build --release --locked && mkdir /state

FROM ${RUN_IMAGE}
COPY --from=build /source/target/release/poolshim /usr/local/bin/poolshim
COPY --from=build --chown=65532:65532 /state /var/lib/poolshim
USER 65532:65532
# A container's loopback is its own, so these listen on every address.
ENV POOLSHIM_STATE_DIR=/var/lib/poolshim \
    POOLSHIM_ADMIN_LISTEN=0.0.0.0:7800 \
    POOLSHIM_CLOUDS__DIGITALOCEAN__LISTEN=0.0.0.0:7801 \
    POOLSHIM_CLOUDS__LINODE__LISTEN=0.0.0.0:7802 \
    POOLSHIM_CLOUDS__GRIDSCALE__LISTEN=0.0.0.0:7803
VOLUME /var/lib/poolshim
EXPOSE 7800-7803
ENTRYPOINT ["/usr/local/bin/poolshim"]
CMD ["serve"]
