"""Files and pipes as a source and as a destination."""
