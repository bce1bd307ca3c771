"""Running a file of requests, for `modelfleet run` and for `/v1/batches` alike."""
