FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked -p attache

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 attache \
    && install --directory --owner attache --mode 700 /data
COPY --from=build /source/target/dist/attache /usr/local/bin/
USER 10001
# It listens beyond loopback, so every caller needs a key.
ENV ATTACHE_DATA=/data ATTACHE_LISTEN=0.0.0.0:7700 ATTACHE_LOG_FORMAT=json
VOLUME /data
EXPOSE 7700
ENTRYPOINT ["attache"]
CMD ["serve"]
