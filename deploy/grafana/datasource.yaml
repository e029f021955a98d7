# Goes into /etc/grafana/provisioning/datasources/. The daemon answers in Pyroscope's stead.
apiVersion: 1

datasources:
  - name: Profiler
    uid: profiler
    type: grafana-pyroscope-datasource
    access: proxy
    url: http://127.0.0.1:6070
    # Without a token, Grafana would see only the processes of the user that it runs as. So give the daemon
    # --token-file, and Grafana the same token in its variable PROFILER_TOKEN.
    basicAuth: true
    basicAuthUser: grafana
    secureJsonData:
      basicAuthPassword: $PROFILER_TOKEN
    jsonData:
      minStep: 10s
