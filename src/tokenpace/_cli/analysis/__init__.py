"""Call logs in, summaries and verdicts out. Every command judges through this folder, and nothing here prints."""
