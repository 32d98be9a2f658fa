"""What a `Fitted` says of new rows, and of its own labels."""
