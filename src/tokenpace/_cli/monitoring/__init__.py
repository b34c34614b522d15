"""The alert rules, the dashboard and the local stack."""
