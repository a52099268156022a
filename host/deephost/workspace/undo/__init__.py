"""Take a workspace's files back, or forward again, by the record of its turns."""
