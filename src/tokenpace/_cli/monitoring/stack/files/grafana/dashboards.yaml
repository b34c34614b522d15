apiVersion: 1

providers:
  - name: tokenpace
    type: file
    # Lets an admin save edits. They last until tokenpace.json changes; "Save as copy" keeps them for good.
    allowUiUpdates: true
    options:
      path: /etc/grafana/dashboards
