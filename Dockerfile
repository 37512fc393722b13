FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release && mkdir /data

FROM debian:bookworm-slim
COPY --from=build /source/target/release/reentry /usr/local/bin/
COPY --from=build --chown=10001:10001 /data /data
USER 10001:10001
# With this address it starts only if it is given users, or --allow-anonymous.
ENV REENTRY_BIND=0.0.0.0 REENTRY_DATA_DIR=/data
VOLUME /data
EXPOSE 5672 8081 8082 9876 10909 10911
ENTRYPOINT ["reentry"]
CMD ["serve"]
