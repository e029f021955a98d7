# cargo xtask dist && docker build --file deploy/Dockerfile --tag profiler-daemon target/dist
FROM scratch
COPY profiler-daemon /profiler-daemon
EXPOSE 6070
ENTRYPOINT ["/profiler-daemon"]
