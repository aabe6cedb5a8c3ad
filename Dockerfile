# `make image` builds the same files with no engine and no base image; this only wraps it.
ARG GO_IMAGE=docker.io/library/golang:1.26

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ARG TARGETARCH
ARG VERSION=dev
WORKDIR /src
COPY . .
# The layer's xattrs hold the capability that lets a non-root /coredns bind port 53.
RUN make image ARCH="${TARGETARCH:-amd64}" VERSION="$VERSION" \
    && mkdir /rootfs \
    && tar -xOf dist/loopguard-image.tar --wildcards '*.tar.gz' \
    | tar -xz --xattrs --xattrs-include=security.capability -C /rootfs

FROM scratch
ARG VERSION=dev
LABEL org.opencontainers.image.title=loopguard \
      org.opencontainers.image.description="CoreDNS with the loopguard plugin" \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /rootfs /
USER 65532:65532
WORKDIR /
EXPOSE 53 53/udp
ENTRYPOINT ["/coredns"]
