"""The flags that say how to read data files."""

from absl import flags

from drbm_gp.cli.parsing import UsageError, section


def define_target_flags(values: flags.FlagValues, title: str) -> None:
    """Defines the flags that say where the targets are."""
    here = section(values, title)
    flags.DEFINE_string(
        "target",
        None,
        "The target: a column's name, its number (from 0; -1 is the last), or an npz or mat array.",
        **here,
    )
    flags.DEFINE_list(
        "targets", None, "Several columns, or an array: numbers to regress on, or labels of 0 and 1.", **here
    )
    flags.DEFINE_string(
        "labels", None, "A separate file of targets: by the samples' names, or one for each row.", **here
    )


def target(values: flags.FlagValues) -> str | list[str] | None:
    """The name of the target, or the list of those of several labels."""
    if values.targets and values.target:
        raise UsageError("--targets takes the place of --target")
    return values.targets or values.target


def define_reader_flags(values: flags.FlagValues, training: bool) -> None:
    """Defines the flags of `models.make_reader`."""
    here = section(values, "Reading files")
    flags.DEFINE_list("ignore", [], "Columns that are not features, such as ids, separated by commas.", **here)
    if training:
        flags.DEFINE_list("features", [], "The only input columns. None of them is taken for an id.", **here)
        flags.DEFINE_list("categorical", [], "Columns that are categories whatever they hold.", **here)
    flags.DEFINE_list(
        "keep", [], "Columns to copy beside predictions. Training leaves them out, and remembers.", **here
    )
    flags.DEFINE_list("missing", [], "More spellings of a missing value, such as -999. A model remembers them.", **here)
    flags.DEFINE_boolean("drop_incomplete", False, "Leave out a table's rows that lack a feature.", **here)
    flags.DEFINE_boolean("header", None, "Whether tables have column names. Guessed by default.", **here)
    flags.DEFINE_string(
        "delimiter", None, "One character, or comma, semicolon, tab or space. Guessed by default.", **here
    )
    flags.DEFINE_string("decimal", None, "The decimal mark, '.' or ','. Guessed by default.", **here)
    flags.DEFINE_enum("dates", None, ["dmy", "mdy"], "The order in dates like 01/02/2024. Guessed by default.", **here)
    flags.DEFINE_string("encoding", None, "The text encoding, such as cp1251. Guessed by default.", **here)
    flags.DEFINE_integer("skip_rows", 0, "Lines to skip at the top of each table.", **here)
    flags.DEFINE_string("sheet", None, "The sheet of a workbook that has several: its name, or number from 0.", **here)
    flags.DEFINE_string("array", None, "The array of examples in an npz or mat file.", **here)
    flags.DEFINE_boolean(
        "transpose", None, "Whether the data have an example to each column. Guessed for spectra.", **here
    )
