"""One module for each wire format. Each has a `FORMAT`, and a row in `routes.ROUTES`."""
