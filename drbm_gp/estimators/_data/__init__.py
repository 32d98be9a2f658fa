"""From raw inputs and targets to checked, scaled rows, and what the defaults make of them."""
