# After `cargo xtask dist`, which makes a folder for each architecture:
#   docker buildx build --platform linux/amd64,linux/arm64 --file deploy/Dockerfile --tag NAME --push target/dist
# Nothing runs during the build, so it needs no emulation.
FROM scratch
ARG TARGETARCH
COPY ${TARGETARCH}/profiler-daemon /profiler-daemon
EXPOSE 6070
ENTRYPOINT ["/profiler-daemon"]
