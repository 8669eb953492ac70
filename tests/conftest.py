"""What every test can count on."""

import logging
import signal

import pytest


class Proofreader(logging.Handler):
    """zabfast outlives errors in logging, so a line that cannot be formatted must fail here."""

    def emit(self, record):
        try:
            record.getMessage()
        except Exception as error:
            pytest.fail(f"cannot format {record.msg!r}: {error}")  # which is no `Exception`


pytest.register_assert_rewrite("support")  # so that its failures show their values too
logging.getLogger("zabfast").addHandler(Proofreader())
# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
