"""The loggers. Handlers and filters are the program's own code, and may raise at any line."""

import logging
import traceback
from contextlib import suppress
from typing import Any


class Log(logging.LoggerAdapter[logging.Logger]):
    """Never raises, or a failure to log would cut short the step that was being logged."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        try:
            self.logger.log(level, msg, *args, stacklevel=2, **kwargs)
        except Exception:
            with suppress(Exception):
                traceback.print_exc()  # as `logging` does with the errors that it catches itself


log = Log(logging.getLogger("zabfast"))
server_log = Log(logging.getLogger("zabfast.zookeeper"))
