"""All HTML, CSS and script. `frame` is what the pages share, and `benchmark` is the page of `bench --html`.

The rest is the viewer, which finds the slow request: `saved` by `report --format html`, and served `live` by the
commands that receive calls. A saved page must filter with no server, so both hold the calls and the browser groups
them. Python marks each call (`batch`) and writes the verdict (`viewer`). The script counts, takes percentiles and puts
groups in order, and the tests hold its results to those of `report`.
"""
