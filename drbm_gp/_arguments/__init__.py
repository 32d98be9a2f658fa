"""The estimators' arguments and documentation. They import nothing heavy, so that a command's help answers at once."""
