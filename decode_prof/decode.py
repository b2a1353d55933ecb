"""`python -m decode_prof.decode CONFIG [key=value ...]`, the same as `decode-prof decode`."""

from absl import app, flags

from decode_prof import cli


def _keep_arguments(argv: list[str]) -> list[str]:
    flags.FLAGS.mark_as_parsed()  # absl's own flags stay at their defaults, and the command line is ours to parse
    return argv[1:]


if __name__ == "__main__":
    app.run(lambda arguments: cli.as_process(["decode", *arguments]), flags_parser=_keep_arguments)
