# Goes into /etc/grafana/provisioning/dashboards/, and dashboard.json into the folder that it names.
apiVersion: 1

providers:
  - name: Profiler
    type: file
    options:
      path: /var/lib/grafana/dashboards/profiler
