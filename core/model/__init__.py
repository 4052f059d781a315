"""What a build is made of: rows, blobs, samples, units and the user's functions."""
