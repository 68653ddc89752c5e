FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -ldflags=-s -o /keeptil ./cmd/keeptil

# DuckDB is linked in, and needs glibc and libstdc++.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/keeptil keeptil
COPY --from=build /keeptil /usr/bin/keeptil
USER 10001
WORKDIR /var/lib/keeptil
ENTRYPOINT ["keeptil"]
CMD ["serve", "-f", "/etc/keeptil/keeptil.yaml"]
