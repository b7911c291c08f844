# An image of `kiln serve`, for the CPU. From the root of a checkout:
#   docker build -f deploy/Dockerfile -t kiln .
#   docker run --rm -p 127.0.0.1:8080:8080 -v "$PWD/models/digits.onnx:/mnt/models/digits.onnx:ro" kiln

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -tags nocuda -ldflags=-s -o /kiln ./cmd/kiln

FROM scratch
COPY --from=build /kiln /kiln
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/kiln", "serve", "--listen=:8080"]
CMD ["model=/mnt/models"]
