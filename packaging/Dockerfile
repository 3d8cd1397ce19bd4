# From the top of the repository: docker build -f packaging/Dockerfile -t postino .

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bins

FROM debian:bookworm-slim
# The system's authorities are for bridges to amqps:// URLs.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/postino /source/target/release/postino-bench /usr/local/bin/
RUN useradd --uid 5672 --user-group --no-create-home --home-dir /var/lib/postino postino \
    && install -d -m 700 -o postino -g postino /var/lib/postino
USER 5672:5672
VOLUME /var/lib/postino
# On this address the broker starts only with users in --config, or with --allow-anonymous.
ENV POSTINO_DATA_DIR=/var/lib/postino POSTINO_LISTEN=0.0.0.0:5672
EXPOSE 5671 5672 8161
ENTRYPOINT ["postino"]
CMD ["serve"]
