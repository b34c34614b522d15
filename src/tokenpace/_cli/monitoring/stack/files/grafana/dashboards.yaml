apiVersion: 1

providers:
  - name: tokenpace
    type: file
    options:
      path: /etc/grafana/dashboards
