"""The one fit of a GP, as pure stages: `problem.pose`, then any `fine_tuning`, and then `finishing.finish`."""
