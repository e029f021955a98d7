# Scrapes a daemon on the same host.
scrape_configs:
  - job_name: profiler
    static_configs:
      - targets: ["127.0.0.1:6070"]
