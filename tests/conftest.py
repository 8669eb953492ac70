"""zabfast outlives errors in logging, so a line that cannot be formatted must fail tests here."""

import logging

import pytest


class Proofreader(logging.Handler):
    def emit(self, record):
        try:
            record.getMessage()
        except Exception as error:
            pytest.fail(f"cannot format {record.msg!r}: {error}")  # which is no `Exception`


logging.getLogger("zabfast").addHandler(Proofreader())
