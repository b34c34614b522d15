"""The page that finds the slow request: saved by `report --format html`, and served live by `watch`, `run` and `demo`.

A saved page must filter with no server, so both kinds hold the calls themselves and the browser groups them. Python
still decides everything about one call (`batch`): which of its values count, and which limits it kept. The browser only
counts and takes percentiles (`stats.js`), and the tests hold its results to those of `report --format json`.
"""
