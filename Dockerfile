ARG BUILD_IMAGE=rust:1.100-bookworm
ARG RUN_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo/config.toml .cargo/
COPY config/poolshim.toml config/
COPY src src
# Static, so that it needs no base and can be copied into a job's image. Naming the target keeps
# the flag away from procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target "$target" \
 && install -D "target/$target/release/poolshim" /image/usr/local/bin/poolshim \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp \
 && mkdir -p /image/var/lib /state

FROM ${RUN_IMAGE}
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /state /var/lib/poolshim
COPY LICENSE /usr/share/doc/poolshim/LICENSE
USER 65532:65532
# A container's loopback is its own, so these listen on every address.
ENV PATH=/usr/local/bin:/usr/bin:/bin \
    POOLSHIM_STATE_DIR=/var/lib/poolshim \
    POOLSHIM_ADMIN_LISTEN=0.0.0.0:7800 \
    POOLSHIM_CLOUDS__DIGITALOCEAN__LISTEN=0.0.0.0:7801 \
    POOLSHIM_CLOUDS__LINODE__LISTEN=0.0.0.0:7802 \
    POOLSHIM_CLOUDS__GRIDSCALE__LISTEN=0.0.0.0:7803
VOLUME /var/lib/poolshim
EXPOSE 7800 7801 7802 7803
HEALTHCHECK --interval=5s --timeout=5s CMD ["poolshim", "health"]
ENTRYPOINT ["poolshim"]
CMD ["serve"]
