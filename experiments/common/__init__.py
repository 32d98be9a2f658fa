"""What the experiment programs share."""
