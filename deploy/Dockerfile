# From the repository's root: docker build -f deploy/Dockerfile -t turnike .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p turnike-cli

# It has the C library and the certificate authorities, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/turnike /usr/local/bin/turnike
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/turnike"]
CMD ["serve", "--config", "/etc/turnike/turnike.toml"]
