# parca --config-path=parca.yaml
object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: profiler
    scrape_interval: 10s
    # The default leaves 3 seconds to name the frames, which a large new binary can use up.
    scrape_timeout: 20s
    # A copy of the daemon's --token-file. Without a token, Parca sees only its own user's processes.
    authorization:
      credentials_file: /etc/parca/profiler-token
    static_configs:
      - targets: ["127.0.0.1:6070"]
    profiling_config:
      # Only Go programs have these four.
      pprof_config:
        block: { enabled: false }
        goroutine: { enabled: false }
        memory: { enabled: false }
        mutex: { enabled: false }
