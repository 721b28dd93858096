"""The commands validate and doctor."""

import argparse
import os

import attrs

from cdiplug.cli import context, output
from cdiplug.doctor.diagnosis import diagnose
from cdiplug.doctor.specs import validate
from cdiplug.finding import Finding


def validate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a CDI spec, JSON or YAML")


def validate_run(arguments: argparse.Namespace) -> int:
    return _show([finding for path in arguments.files for finding in validate(path)], arguments)


def doctor_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="KIND=NAME (default: every device)")
    parser.add_argument("--rootless", action="store_true", help="check node permissions too (default unless root)")


def doctor_run(arguments: argparse.Namespace) -> int:
    rootless = arguments.rootless or os.geteuid() != 0
    return _show(diagnose(context.inventory(arguments), arguments.name, rootless=rootless), arguments)


def _show(findings: list[Finding], arguments: argparse.Namespace) -> int:
    if arguments.json:
        output.document(findings=[attrs.asdict(finding) for finding in findings])
    else:
        output.findings(findings)
    if not findings:
        output.note("nothing is wrong")
    return output.REFUSED if findings else output.DONE
