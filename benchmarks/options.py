"""The command-line options that several benchmark commands share."""

import argparse


def parse_positive_int(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"the value is {value}, expected at least 1")
    return value


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=parse_positive_int, default=1, help="thread count of every library (default: %(default)s)"
    )


def make_random_case_parser(description: str | None, default_count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--count", type=parse_positive_int, default=default_count, help="number of cases (default: %(default)s)"
    )
    parser.add_argument("--case", type=int, metavar="INDEX", help="run only the case with this index")
    add_threads_option(parser)
    return parser
